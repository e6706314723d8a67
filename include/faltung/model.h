// ONNX models.
#pragma once

#include <faltung/function.h>

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace FALTUNG_API faltung {

struct ApplyOptions {
  /// The names of the values to return, which may be interior ones. By default, the model's
  /// outputs.
  std::vector<std::string> outputs{};
};

/// A loaded model. Copies share its parameters.
class Model {
 public:
  /// An input or an output, as the file declares it.
  struct Value {
    std::string name;
    DType dtype;
    /// Absent if the file does not give even the rank.
    std::optional<Shape> shape;
  };
  struct Impl;
  explicit Model(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  /// The inputs, without those that are initializers.
  const std::vector<Value>& inputs() const;
  const std::vector<Value>& outputs() const;
  /// The trainable parameters by name: weights, biases, norm scales and slopes, but not running
  /// statistics or structural constants.
  const std::map<std::string, Parameter>& parameters() const;

  /// The model's outputs as expressions of these inputs. Further ones replace the initializers of
  /// their names, where the file lists those as inputs too.
  std::vector<Expr> operator()(const std::vector<Expr>& inputs,
                               const ApplyOptions& options = {}) const;
  /// A function from the inputs to the outputs.
  Function compile(FunctionOptions options = {}) const;

 private:
  std::shared_ptr<const Impl> impl_;
};

/// Reads an ONNX file and its external data. A ModelError names the file and the cause, and lists
/// every unsupported operator.
Model load(const std::filesystem::path& path);

}  // namespace FALTUNG_API faltung
