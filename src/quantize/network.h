// What the quantiser knows of a model's graph: its layers, and the values that may have 8 bits.
#pragma once

#include "graph/indexing.h"
#include "onnx/graph.h"

namespace faltung::quantizer {

using onnx::Names;

/// A convolution or a matrix product with stored float32 weights.
struct Layer {
  /// Its place in the graph's nodes.
  std::size_t node;
  std::string name, input, output;
  /// (outputs, inputs of a group, kernel...), whatever order the file has.
  Tensor weights;
  /// Whether the file has the first two axes the other way round.
  bool is_transposed;
  /// Empty unless there is one for each output that can be stored as int32.
  Tensor bias;
  Int groups;
  Extents dilations;
  bool is_padded;
  /// The axis of the channels in the input and in the output.
  int axis;
  /// Whether each output sums over windows of the input, unlike a transposed convolution's.
  bool has_windows;

  Int outputs() const { return weights.shape()[0]; }
  Int terms() const { return weights.size() / outputs(); }
  Int taps() const { return terms() / weights.shape()[1]; }
  /// The input channel of a term of an output.
  Int channel(Int output, Int term) const {
    return output / (outputs() / groups) * weights.shape()[1] + term / taps();
  }
};

/// What a node is to the values around it.
enum class Role : std::uint8_t {
  other,
  layer,
  clamp,   ///< a ReLU or a Clip
  affine,  ///< adds or multiplies by a stored array
  unary,   ///< any other function of each element of one value
  joins,   ///< adds, multiplies or concatenates values
  averages,
  moves,  ///< only picks elements, so its results need no scale of their own
};

class Network {
 public:
  /// The graph is sorted. It loses the nodes that no output needs, and batch norms are folded into
  /// the convolutions before them.
  explicit Network(onnx::Graph graph);

  const onnx::Graph& graph() const { return graph_; }
  const std::vector<Layer>& layers() const { return layers_; }
  /// The layer that this node is, or null.
  const Layer* layer_at(std::size_t node) const;
  /// The nodes that read more of a value than its shape.
  const std::vector<std::size_t>& readers(const std::string& value) const;
  std::optional<std::size_t> producer(const std::string& value) const;
  bool is_output(const std::string& value) const;
  Role role(std::size_t node) const { return roles_[node]; }
  /// A node's inputs that depend on the model's inputs and are not sizes or indices.
  std::vector<std::string> data_inputs(std::size_t node) const;

  /// The outputs and inputs of layers from which an output of the model is reached without passing
  /// a layer. They are a better measure than the model's outputs, where a softmax hides errors and
  /// a detector's coordinates dwarf its scores.
  std::vector<std::string> results() const;

  struct Points {
    /// In the graph's order, the values that may get a QuantizeLinear.
    std::vector<std::string> values;
    /// Those of them that a layer in 8 bits reads.
    Names required;
    /// The values that a runtime computes only on the way to another, as within an activation.
    Names passed;
  };
  /// For all the layers but those of these names.
  Points points(const Names& in_float) const;

 private:
  void index();
  void fold_batch_norms();
  /// A stored float32 value, perhaps transposed; otherwise nothing.
  Tensor stored(const std::string& value) const;
  std::optional<Layer> as_layer(std::size_t i) const;
  Role classify(std::size_t i) const;

  onnx::Graph graph_;
  std::map<std::string, std::size_t> producers_;
  std::map<std::string, std::vector<std::size_t>> readers_;
  Names active_;
  std::vector<Layer> layers_;
  std::vector<Role> roles_;
};

/// With the first two axes swapped.
Tensor swap_leading_axes(const Tensor& values);
/// Drops the nodes and initializers that no output needs.
void drop_unneeded(onnx::Graph& graph);

}  // namespace faltung::quantizer
