#include "quantize/qdq.h"

#include <cmath>

#include "graph/check.h"

namespace faltung::quantizer {
namespace {

class QdqWriter {
 public:
  QdqWriter(const Network& network, const std::map<std::string, Range>& ranges)
      : network_(network),
        ranges_(ranges),
        graph_(network.graph()),
        taken_(onnx::all_names(graph_)) {
    for (const auto& [value, range] : ranges) {
      if (range.scaled_by != nullptr) output_factors_[range.scaled_by->node] = &range.factors;
    }
  }

  onnx::Graph write(const std::map<std::size_t, RoundedWeights>& weights) && {
    std::vector<onnx::Node> nodes = std::exchange(graph_.nodes, {});
    for (const onnx::Declaration& input : graph_.inputs) add_pair(input.name);
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      onnx::Node& node = nodes[i];
      for (std::string& input : node.inputs) {
        // A Shape would keep the floats alive.
        if (dequantized_.contains(input) &&
            (contains(ranges_.at(input).readers, i) || node.op == "Shape"))
          input = dequantized_.at(input);
      }
      if (weights.contains(i)) add_weights(*network_.layer_at(i), weights.at(i), node);
      graph_.nodes.push_back(node);
      for (const std::string& output : node.outputs) add_pair(output);
    }
    drop_unneeded(graph_);
    return std::move(graph_);
  }

 private:
  std::string store(const std::string& name, const Tensor& value) {
    std::string unique = onnx::claim_name(name, taken_);
    graph_.initializers[unique] = onnx::StoredTensor::of(value);
    return unique;
  }

  std::string emit(const std::string& op, const std::string& name, std::vector<std::string> inputs,
                   onnx::Attributes attributes = {}) {
    std::string output = onnx::claim_name(name, taken_);
    graph_.nodes.push_back({op,
                            "",
                            output,
                            std::move(inputs),
                            {output},
                            std::move(attributes),
                            graph_.header.opsets.at("")});
    return output;
  }

  /// The axes that follow the channels, in a value that layers read.
  std::size_t axes_after_channels(const std::string& value) const {
    for (const std::size_t reader : network_.readers(value)) {
      if (const Layer* layer = network_.layer_at(reader)) return layer->weights.shape().size() - 2;
    }
    bug("no layer reads \"{}\"", value);
  }

  void add_pair(const std::string& value) {
    if (!ranges_.contains(value)) return;
    const Range& range = ranges_.at(value);
    std::string source = value;
    if (!range.factors.empty() && range.scaled_by == nullptr) {
      Extents shape(1 + axes_after_channels(value), 1);
      shape[0] = std::ssize(range.factors);
      source = emit("Mul", value + ":evened",
                    {value, store(value + ":factors", Tensor::from(range.factors, shape))});
    }
    const std::string scale = store(value + ":scale", Tensor::from<float>({range.scale}, {}));
    const std::string zero = store(
        value + ":zero", Tensor::from<std::uint8_t>({static_cast<std::uint8_t>(range.zero)}, {}));
    const std::string q = emit("QuantizeLinear", value + ":quantized", {source, scale, zero});
    dequantized_[value] = emit("DequantizeLinear", value + ":dequantized", {q, scale, zero});
  }

  /// Stores integers with a scale for each position of an axis, and returns their real values.
  std::string add_stored(const std::string& name, const Tensor& values,
                         const std::vector<float>& scales, Int axis) {
    const Extents shape = {std::ssize(scales)};
    return emit(
        "DequantizeLinear", name + ":dequantized",
        {store(name + ":quantized", values), store(name + ":scale", Tensor::from(scales, shape)),
         store(name + ":zero", Tensor::zeros(values.dtype(), shape))},
        {{"axis", axis}});
  }

  void add_weights(const Layer& layer, const RoundedWeights& weights, onnx::Node& node) {
    const float input_scale = ranges_.at(layer.input).scale;
    std::vector<float> scales = weights.scales;
    std::vector<float> bias_scales;
    std::vector<std::int32_t> bias;
    for (Int i = 0; i < layer.outputs(); ++i) {
      if (layer.bias)
        bias.push_back(static_cast<std::int32_t>(
            std::llround(double{layer.bias.values<float>()[i]} / input_scale / scales[i])));
      if (output_factors_.contains(layer.node)) scales[i] *= (*output_factors_.at(layer.node))[i];
      bias_scales.push_back(input_scale * scales[i]);
    }
    node.inputs[1] = add_stored(
        node.inputs[1], layer.is_transposed ? swap_leading_axes(weights.values) : weights.values,
        scales, layer.is_transposed ? 1 : 0);
    if (layer.bias)
      node.inputs[2] =
          add_stored(node.inputs[2], Tensor::from(bias, {layer.outputs()}), bias_scales, 0);
  }

  const Network& network_;
  const std::map<std::string, Range>& ranges_;
  onnx::Graph graph_;
  Names taken_;
  std::map<std::size_t, const std::vector<float>*> output_factors_;
  std::map<std::string, std::string> dequantized_;
};

}  // namespace

onnx::Graph to_qdq(const Network& network, const std::map<std::string, Range>& ranges,
                   const std::map<std::size_t, RoundedWeights>& weights) {
  return QdqWriter(network, ranges).write(weights);
}

}  // namespace faltung::quantizer
