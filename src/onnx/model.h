// What a Model holds, for the files that load it, apply it and make changed copies of it.
#pragma once

#include <faltung/model.h>

#include "onnx/weights.h"

namespace faltung {

struct [[gnu::visibility("hidden")]] Model::Impl {
  std::string file;
  onnx::Header header;
  std::vector<onnx::Node> nodes;
  onnx::Weights weights;
  std::vector<Value> inputs;
  std::vector<Value> outputs;
  /// The inputs that have an initializer for a default.
  std::vector<Value> optional_inputs;
  std::vector<std::string> output_names;
  /// The inputs and outputs that are sequences or optionals, or have a NarrowType.
  std::map<std::string, onnx::Declaration> special;
  std::map<std::string, std::vector<std::string>> axis_names;
  Random rng{0, "dropout"};
  std::optional<QuantizeReport> quantize_report;
};

namespace onnx {

/// `file` is what errors call it.
Model::Impl read_model(Graph graph, const std::string& file);
/// The reverse. The tensors are shared, not copied.
Graph graph_of(const Model::Impl& model);

Declaration declaration_of(const Model::Impl& model, const Model::Value& value);

/// For an input or an output, the number of tensors in its sequence, or one of these.
using Length = Int;
constexpr Length kTensor = -1, kNothing = -2;
/// A function of the tensors that make up inputs of these lengths. Its results are those that make
/// up the outputs, and then a vector of their lengths.
Function compile_flat(const std::shared_ptr<const Model::Impl>& model,
                      const std::vector<Length>& lengths, FunctionOptions options);

/// The outputs, built on inputs as the model declares them, with long loops left rolled.
std::vector<Expr> rehearse(const Model::Impl& model);
/// The same with 1 for every unknown size and every value that depends on data. Only the results'
/// element types mean anything.
std::vector<Expr> rehearse_with_ones(const Model::Impl& model);
/// The values named in `wanted`, built on the declared inputs with every loop unrolled.
std::vector<Expr> build_as_declared(const Model::Impl& model,
                                    const std::vector<std::string>& wanted);

/// Whether the node computes something else in training.
inline bool has_modes(const Node& node) {
  return node.op == "BatchNormalization" || node.op == "Dropout";
}
/// The optional input through which a call may replace this stored value, or else their end.
std::vector<Model::Value>::const_iterator input_behind(const Model::Impl& model,
                                                       const std::string& name);

Names value_names(const Model::Impl& model);
/// An Error, which suggests near names, unless the model has values of these.
void check_value_names(const Model::Impl& model, const std::vector<std::string>& names);
/// The values that the outputs need.
Names needed_values(const Model::Impl& model);
/// Those of them that are computed from the elements of these values, with the values themselves.
Names computed_from(const Model::Impl& model, Names values);

/// Adds a parameter, or a constant if it is not of floats. Returns `name`, made unique.
std::string store(Model::Impl& model, const std::string& name, const Tensor& value);
/// Points a node's input at a new list of sizes. A call can then no longer replace the old one.
void store_sizes(Model::Impl& model, std::string& input, const std::string& name,
                 const Extents& sizes);

/// The model with its batch axis free, or the reason why that cannot be shown to be safe.
std::variant<Model::Impl, std::string> free_batch(const Model::Impl& model);

}  // namespace onnx
}  // namespace faltung
