// What a Model holds, for the files that apply it and that make changed copies of it.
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
  Random rng{0, "dropout"};
};

namespace onnx {

/// The values named in `wanted`, once the inputs are known to fit their declarations.
std::vector<Expr> build(const Model::Impl& model, const std::vector<Expr>& inputs,
                        const std::vector<std::string>& wanted, const Random* training = nullptr);
std::vector<Expr> declared_inputs(const std::vector<Model::Value>& declared);

/// Adds a parameter, or a constant if it is not of floats. Returns `name`, made unique.
std::string store(Model::Impl& model, const std::string& name, const Tensor& value);
/// Points a node's input at a new list of sizes. A call can then no longer replace the old one.
void store_sizes(Model::Impl& model, std::string& input, const std::string& name,
                 const Extents& sizes);

/// The model with its batch axis free, or the reason why that cannot be shown to be safe.
std::variant<Model::Impl, std::string> free_batch(const Model::Impl& model);

}  // namespace onnx
}  // namespace faltung
