#include "quantize/network.h"

#include <cmath>
#include <ranges>

#include "graph/check.h"

namespace faltung::quantizer {
namespace {

template <class T>
T attribute_or(const onnx::Node& node, const std::string& name, const T& otherwise) {
  const auto found = node.attributes.find(name);
  const T* value = found != node.attributes.end() ? std::get_if<T>(&found->second) : nullptr;
  return value != nullptr ? *value : otherwise;
}

bool is_among(const std::string& op, std::initializer_list<std::string_view> ops) {
  return contains(ops, op);
}

}  // namespace

Tensor swap_leading_axes(const Tensor& values) {
  Extents shape = values.shape();
  Extents strides = compact_strides(shape);
  for (Int& stride : strides) stride *= item_size(values.dtype());
  std::swap(shape[0], shape[1]);
  std::swap(strides[0], strides[1]);
  return Tensor::from_strided(values.data(), values.dtype(), shape, strides);
}

void drop_unneeded(onnx::Graph& graph) {
  Names outputs;
  for (const onnx::Declaration& output : graph.outputs) outputs.insert(output.name);
  onnx::find_captures(graph.nodes);
  const Names needed = onnx::needed_values(graph.nodes, outputs);
  const auto is_needed = [&](const std::string& name) { return needed.contains(name); };
  std::erase_if(graph.nodes,
                [&](const auto& node) { return std::ranges::none_of(node.outputs, is_needed); });
  std::erase_if(graph.inputs, [&](const onnx::Declaration& input) {
    return graph.initializers.contains(input.name) && !is_needed(input.name);
  });
  std::erase_if(graph.initializers, [&](const auto& each) { return !is_needed(each.first); });
}

Network::Network(onnx::Graph graph) : graph_(std::move(graph)) {
  index();
  fold_batch_norms();
  index();
}

void Network::index() {
  drop_unneeded(graph_);
  producers_.clear();
  readers_.clear();
  layers_.clear();
  roles_.clear();
  for (const onnx::Declaration& input : graph_.inputs) {
    if (!graph_.initializers.contains(input.name)) active_.insert(input.name);
  }
  for (std::size_t i = 0; i < graph_.nodes.size(); ++i) {
    const onnx::Node& node = graph_.nodes[i];
    for (const std::string& name : node.outputs) producers_[name] = i;
    for (const std::string& name :
         is_among(node.op, {"Shape", "Size"}) ? decltype(node.inputs)() : node.reads()) {
      if (!contains(readers_[name], i)) readers_[name].push_back(i);
      if (active_.contains(name)) active_.insert(node.outputs.begin(), node.outputs.end());
    }
    active_.erase("");
    std::optional<Layer> layer = as_layer(i);
    roles_.push_back(layer ? Role::layer : classify(i));
    if (layer) layers_.push_back(*std::move(layer));
  }
}

void Network::fold_batch_norms() {
  Names taken = onnx::all_names(graph_);
  for (const Layer& layer : layers_) {
    onnx::Node& conv = graph_.nodes[layer.node];
    if (conv.op != "Conv" || readers(layer.output).size() != 1 || is_output(layer.output)) continue;
    onnx::Node& norm = graph_.nodes[readers(layer.output)[0]];
    const bool has_bias = conv.inputs.size() > 2 && !conv.inputs[2].empty();
    if (norm.op != "BatchNormalization" || norm.outputs.size() != 1 || (has_bias && !layer.bias))
      continue;
    std::vector<Tensor> given;
    for (const std::string& name : norm.inputs | std::views::drop(1)) given.push_back(stored(name));
    if (std::ranges::any_of(given,
                            [&](const Tensor& t) { return !t || t.size() != layer.outputs(); }))
      continue;
    const auto at = [&](std::size_t which, Int i) -> double {
      return given[which].values<float>()[i];
    };
    Tensor weights = layer.weights.copy();
    Tensor bias = has_bias ? layer.bias.copy() : Tensor::zeros(DType::float32, {layer.outputs()});
    for (Int i = 0; i < layer.outputs(); ++i) {
      const double factor = at(0, i) / std::sqrt(at(3, i) + attribute_or(norm, "epsilon", 1e-5));
      for (float& w : weights.mutable_values<float>().subspan(i * layer.terms(), layer.terms()))
        w = static_cast<float>(w * factor);
      float& b = bias.mutable_values<float>()[i];
      b = static_cast<float>((b - at(2, i)) * factor + at(1, i));
    }
    conv.inputs = {layer.input, onnx::claim_name(conv.inputs[1] + ":folded", taken),
                   onnx::claim_name(norm.inputs[2] + ":folded", taken)};
    graph_.initializers[conv.inputs[1]] = onnx::StoredTensor::of(weights);
    graph_.initializers[conv.inputs[2]] = onnx::StoredTensor::of(bias);
    conv.outputs = std::exchange(norm.outputs, {});
  }
}

Tensor Network::stored(const std::string& value) const {
  Tensor result;
  if (graph_.initializers.contains(value)) result = graph_.initializers.at(value)();
  if (const std::optional<std::size_t> source = producer(value)) {
    const onnx::Node& node = graph_.nodes[*source];
    if (node.op == "Constant") result = std::get<onnx::StoredTensor>(node.attributes.at("value"))();
    if (node.op == "Transpose" && attribute_or(node, "perm", Extents{1, 0}) == Extents{1, 0} &&
        graph_.initializers.contains(node.inputs[0])) {
      const Tensor matrix = stored(node.inputs[0]);
      if (matrix && matrix.shape().size() == 2) result = swap_leading_axes(matrix);
    }
  }
  return result && result.dtype() == DType::float32 ? result : Tensor();
}

std::optional<Layer> Network::as_layer(std::size_t i) const {
  const onnx::Node& node = graph_.nodes[i];
  const bool slides = is_among(node.op, {"Conv", "ConvTranspose"});
  if ((!slides && !is_among(node.op, {"Gemm", "MatMul"})) || !active_.contains(node.inputs[0]) ||
      attribute_or(node, "transA", Int{0}) != 0)
    return {};
  const Tensor weights = stored(node.inputs[1]);
  if (!weights || weights.size() == 0 || (!slides && weights.shape().size() != 2)) return {};
  const bool is_transposed = node.op != "Conv" && attribute_or(node, "transB", Int{0}) == 0;
  const Extents pads = attribute_or(node, "pads", Extents{0});
  Layer layer{.node = i,
              .name = node.name,
              .input = node.inputs[0],
              .output = node.outputs[0],
              .weights = is_transposed ? swap_leading_axes(weights) : weights,
              .is_transposed = is_transposed,
              .bias = node.inputs.size() > 2 ? stored(node.inputs[2]) : Tensor(),
              .groups = node.op == "Conv" ? attribute_or(node, "group", Int{1}) : 1,
              .dilations = attribute_or(node, "dilations", Extents(weights.shape().size() - 2, 1)),
              .is_padded = std::ranges::max(pads) > 0 ||
                           attribute_or(node, "auto_pad", std::string()).starts_with("SAME"),
              .axis = slides ? 1 : -1,
              .has_windows = node.op != "ConvTranspose"};
  if (layer.bias && (layer.bias.shape() != Extents{layer.outputs()} ||
                     attribute_or(node, "alpha", 1.0) != attribute_or(node, "beta", 1.0)))
    layer.bias = {};
  return layer;
}

Role Network::classify(std::size_t i) const {
  const onnx::Node& node = graph_.nodes[i];
  const std::string& op = node.op;
  const auto is_active = [&](const std::string& name) { return active_.contains(name); };
  const auto actives = std::ranges::count_if(node.inputs, is_active);
  if (actives == 0 || !node.domain.empty()) return Role::other;
  if (op == "Concat") return actives == std::ssize(node.inputs) ? Role::joins : Role::other;
  if (is_among(op, {"Add", "Sub", "Mul", "Div", "Pow"})) {
    if (actives == 2) return is_among(op, {"Div", "Pow"}) ? Role::other : Role::joins;
    const Tensor other = stored(node.inputs[is_active(node.inputs[0]) ? 1 : 0]);
    if (!other) return Role::other;
    if (other.size() == 1) return Role::unary;
    return op != "Pow" ? Role::affine : Role::other;
  }
  if (!is_active(node.inputs[0])) return Role::other;
  if (is_among(op, {"Relu", "Clip"})) return actives == 1 ? Role::clamp : Role::other;
  if (op == "BatchNormalization") return actives == 1 ? Role::affine : Role::other;
  if (is_among(op, {"Sigmoid", "HardSigmoid", "HardSwish", "Swish", "Tanh", "LeakyRelu", "Elu",
                    "Selu", "Celu", "Gelu", "Erf", "Mish", "Softplus", "Softsign", "Abs", "Neg"}))
    return Role::unary;
  if (is_among(op, {"AveragePool", "GlobalAveragePool", "ReduceMean"})) return Role::averages;
  const bool is_nearest = op == "Resize" &&
                          attribute_or(node, "mode", std::string("nearest")) == "nearest" &&
                          !node.attributes.contains("extrapolation_value");
  const bool picks = is_among(op, {"Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze",
                                   "Split", "Slice", "Identity"});
  const bool has_one_result = is_among(op, {"MaxPool", "Dropout"}) && node.outputs.size() == 1;
  return picks || is_nearest || has_one_result ? Role::moves : Role::other;
}

const Layer* Network::layer_at(std::size_t node) const {
  const auto found = std::ranges::lower_bound(layers_, node, {}, &Layer::node);
  return found != layers_.end() && found->node == node ? &*found : nullptr;
}

const std::vector<std::size_t>& Network::readers(const std::string& value) const {
  static const std::vector<std::size_t> none;
  const auto found = readers_.find(value);
  return found != readers_.end() ? found->second : none;
}

std::optional<std::size_t> Network::producer(const std::string& value) const {
  const auto found = producers_.find(value);
  return found != producers_.end() && !value.empty() ? std::optional(found->second) : std::nullopt;
}

bool Network::is_output(const std::string& value) const {
  return std::ranges::count(graph_.outputs, value, &onnx::Declaration::name) > 0;
}

std::vector<std::string> Network::data_inputs(std::size_t node) const {
  std::vector<std::string> inputs = graph_.nodes[node].inputs;
  if (role(node) == Role::moves || role(node) == Role::averages) inputs.resize(1);
  std::erase_if(inputs, [&](const std::string& name) { return !active_.contains(name); });
  return inputs;
}

std::vector<std::string> Network::results() const {
  Names reach;
  for (const onnx::Declaration& output : graph_.outputs) reach.insert(output.name);
  std::vector<std::string> results;
  for (std::size_t i = graph_.nodes.size(); i-- > 0;) {
    const onnx::Node& node = graph_.nodes[i];
    const auto is_reached = [&](const std::string& name) { return reach.contains(name); };
    if (node.op == "Shape" || std::ranges::none_of(node.outputs, is_reached)) continue;
    const auto is_layer = [&](std::size_t other) { return role(other) == Role::layer; };
    for (const std::string& output : node.outputs) {
      if (is_reached(output) && (is_layer(i) || std::ranges::any_of(readers(output), is_layer)))
        results.push_back(output);
    }
    if (!is_layer(i)) std::ranges::copy(node.reads(), std::inserter(reach, reach.end()));
  }
  return results;
}

}  // namespace faltung::quantizer
