// Finding a classifier's last layer, and replacing it.
#include <algorithm>
#include <cmath>
#include <random>

#include "graph/check.h"
#include "onnx/model.h"

namespace faltung::onnx {
namespace {

/// Where the head is among the nodes.
struct Found {
  Model::Head head;
  std::size_t layer = 0;
  /// The node and the input that read the bias, if there is one.
  std::optional<std::pair<std::size_t, std::size_t>> bias;
  int class_axis = 0;  ///< of the weight
  Int bias_axis = 0;   ///< negative if the bias has none for the classes
  /// The Reshapes after the layer, whose targets may hold the number of classes.
  std::vector<std::size_t> reshapes;
};

bool is_one_of(const Node& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::find(ops, node.op) != ops.end();
}

Int integer(const Node& node, const std::string& name, Int otherwise) {
  return node.attributes.contains(name) ? std::get<Int>(node.attributes.at(name)) : otherwise;
}

std::size_t source_of(const Model::Impl& model, const std::string& value) {
  for (std::size_t i = 0; i < model.nodes.size(); ++i) {
    if (std::ranges::count(model.nodes[i].outputs, value) != 0) return i;
  }
  fail<ModelError>("no Gemm, MatMul or Conv lies between \"{}\" and the output", value);
}

/// The shapes of these values, each of which must hold one score for each sample and class.
std::vector<Shape> score_shapes(const Model::Impl& model, const std::vector<std::string>& names,
                                const Size& classes) {
  std::vector<Shape> shapes;
  for (const Expr& y : build_as_declared(model, names)) {
    const Shape& shape = y.shape();
    if (y.ndim() < 2 || shape[1] != classes ||
        element_count({shape.begin() + 2, shape.end()}) != 1) {
      fail<ModelError>("\"{}\" is {}, not (batch, {})", names[shapes.size()], y, classes);
    }
    shapes.push_back(shape);
  }
  return shapes;
}

/// Walks back from the output to the layer.
Found find_layer(const Model::Impl& model) {
  if (model.outputs.size() != 1) fail<ModelError>("it has {} outputs", model.outputs.size());
  Found found{};
  found.head.logits = model.output_names[0];
  bool only_reshaped = true;
  for (std::string value = found.head.logits;;) {
    found.layer = source_of(model, value);
    const Node& node = model.nodes[found.layer];
    if (is_one_of(node, {"Gemm", "MatMul", "Conv"})) {
      if (node.inputs.size() > 2 && !node.inputs[2].empty()) {
        if (found.bias) fail<ModelError>("{} \"{}\" has two biases", node.op, node.name);
        found.bias = {found.layer, 2};
      }
      return found;
    }
    value = node.inputs.at(0);
    const auto is_trained = [&](std::size_t i) {
      return model.weights.parameters.contains(node.inputs.at(i));
    };
    if (is_one_of(node, {"Identity", "Flatten", "Squeeze", "Reshape"})) {
      if (node.op == "Reshape") found.reshapes.push_back(found.layer);
      continue;
    }
    if (is_one_of(node, {"Softmax", "LogSoftmax"}) && only_reshaped) {
      found.head.logits = value;
    } else if (node.op == "Add" && !found.bias && is_trained(0) != is_trained(1)) {
      found.bias = {found.layer, is_trained(0) ? 0 : 1};
      value = node.inputs[is_trained(0) ? 1 : 0];
    } else if (!is_one_of(node, {"Relu", "GlobalAveragePool", "AveragePool", "ReduceMean"})) {
      // Those four follow the 1x1 Conv of a network such as SqueezeNet.
      fail<ModelError>("it ends in {} \"{}\", not in a Gemm, MatMul or 1x1 Conv", node.op,
                       node.name);
    }
    only_reshaped = false;
  }
}

Found find_head(const Model::Impl& model) {
  Found found = find_layer(model);
  const Node& layer = model.nodes[found.layer];
  const auto shape_of = [&](const std::string& name) {
    if (!model.weights.parameters.contains(name)) {
      fail<ModelError>(R"({} "{}" uses "{}", which is not a stored weight)", layer.op, layer.name,
                       name);
    }
    found.head.parameters.push_back(name);
    return to_extents(model.weights.parameters.at(name).shape());
  };
  // Building checks the nodes' inputs and attributes, which loading may have put off.
  build_as_declared(model, model.output_names);
  const Extents w = shape_of(layer.inputs[1]);
  if (w.size() < 2 || element_count({w.begin() + 2, w.end()}) != 1 ||
      integer(layer, "group", 1) != 1) {
    fail<ModelError>("{} \"{}\", with weights of {}, is not a dense layer", layer.op, layer.name,
                     w);
  }
  found.class_axis = layer.op == "Conv" || integer(layer, "transB", 0) == 1 ? 0 : 1;
  found.head.classes = w[found.class_axis];
  if (found.bias) {
    const Node& adder = model.nodes[found.bias->first];
    const Int axes = std::ssize(shape_of(adder.inputs[found.bias->second]));
    // Conv's is a vector. The others broadcast against (batch, classes, ...).
    const int sum_axes = build_as_declared(model, adder.outputs)[0].ndim();
    found.bias_axis = adder.op == "Conv" ? 0 : axes - sum_axes + 1;
  }
  score_shapes(model, {found.head.logits, model.output_names[0]}, found.head.classes);
  return found;
}

/// Points an input at a new parameter, which takes the old one's name unless another node reads it.
void replace_weight(Model::Impl& model, std::string& input, const Extents& shape, double bound,
                    std::mt19937_64& bits) {
  // The standard fixes the generator's output, but not that of its distributions.
  std::vector<double> values(element_count(to_shape(shape)).value());
  for (double& value : values) value = (static_cast<double>(bits() >> 11U) * 0x1p-52 - 1) * bound;
  const std::string old = std::exchange(input, "");
  const DType dtype = model.weights.parameters.at(old).dtype();
  const auto reads = [&](const Node& node) { return std::ranges::count(node.reads(), old) != 0; };
  if (std::ranges::none_of(model.nodes, reads)) {
    model.weights.values.erase(old);
    model.weights.parameters.erase(old);
    model.weights.origins.erase(old);
    std::erase_if(model.optional_inputs, [&](const auto& each) { return each.name == old; });
  }
  input = store(model, old, Tensor::from(values, shape).astype(dtype));
}

Model::Impl replace_head(Model::Impl model, const Found& found, Int classes, std::uint64_t seed) {
  std::vector<std::string> reshaped;
  reshaped.reserve(found.reshapes.size());
  for (const std::size_t i : found.reshapes) reshaped.push_back(model.nodes[i].outputs[0]);
  const std::vector<Shape> shapes = score_shapes(model, reshaped, found.head.classes);
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    Extents target(shapes[i].size(), 1);
    target[0] = -1;
    target[1] = classes;
    store_sizes(model, model.nodes[found.reshapes[i]].inputs[1], reshaped[i] + ".shape", target);
  }

  std::mt19937_64 bits(seed);
  std::string& weight = model.nodes[found.layer].inputs[1];
  Extents shape = to_extents(model.weights.parameters.at(weight).shape());
  shape[found.class_axis] = classes;
  // As PyTorch starts a linear layer.
  const double bound = 1 / std::sqrt(static_cast<double>(shape[1 - found.class_axis]));
  replace_weight(model, weight, shape, bound, bits);
  if (found.bias) {
    const auto [node, input] = *found.bias;
    std::string& bias = model.nodes[node].inputs[input];
    shape = to_extents(model.weights.parameters.at(bias).shape());
    if (found.bias_axis >= 0) shape[found.bias_axis] = classes;
    replace_weight(model, bias, shape, bound, bits);
  }
  Shape scores = score_shapes(model, model.output_names, classes)[0];
  model.outputs[0].shape = std::move(scores);
  return model;
}

template <class Work>
auto about_head(const Model::Impl& model, const Work& work) {
  try {
    return work(find_head(model));
  } catch (const Error& error) {
    fail<ModelError>("{}: the classifier's head is not recognised: {}", model.file, error.what());
  }
}

}  // namespace
}  // namespace faltung::onnx

namespace faltung {

Model::Head Model::head() const {
  return onnx::about_head(*impl_, [](const onnx::Found& found) { return found.head; });
}

Model Model::with_head(std::int64_t classes, std::uint64_t seed) const {
  if (classes < 1) fail("with_head: classes is {}, but must be at least 1", classes);
  return onnx::about_head(*impl_, [&](const onnx::Found& found) {
    return Model(std::make_shared<const Impl>(onnx::replace_head(*impl_, found, classes, seed)));
  });
}

}  // namespace faltung
