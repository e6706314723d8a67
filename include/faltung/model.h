// ONNX models.
#pragma once

#include <faltung/function.h>
#include <faltung/random.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace FALTUNG_API faltung {

struct ApplyOptions {
  /// The names of the values to return, which may be interior ones. By default, the model's
  /// outputs.
  std::vector<std::string> outputs{};
  /// Batch norms use the batch's statistics and update their running ones, and dropouts drop.
  bool training = false;
  /// What dropouts draw from. By default, the model's own source, whose seed is 0.
  std::optional<Random> rng{};
};

struct SaveOptions {
  /// Text that travels in the file, such as labels. It is added to what a model already has.
  std::map<std::string, std::string> metadata{};
  /// Puts the weights in a file beside the model, even where they would fit in its 2 GB.
  bool external_data = false;
};

/// A loaded model. Copies share its parameters.
class Model {
 public:
  /// An input or an output, as the file declares it.
  struct Value {
    std::string name;  ///< what `compile` and `outputs` know it by
    DType dtype;       ///< the type of its elements
    /// Absent if the file does not give even the rank.
    std::optional<Shape> shape;
  };
  /// A classifier's last layer.
  struct Head {
    std::int64_t classes;  ///< how many scores it gives
    /// The name of the scores before any softmax, for `outputs`. They are (batch, classes),
    /// perhaps with further axes of size 1.
    std::string logits;
    /// The names of its weight and bias in `parameters`.
    std::vector<std::string> parameters;
  };
  struct Impl;
  explicit Model(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  /// The inputs, without those that are initializers.
  const std::vector<Value>& inputs() const;
  /// The outputs.
  const std::vector<Value>& outputs() const;
  /// The trainable parameters by name: weights, biases, norm scales and slopes, but not running
  /// statistics or structural constants.
  const std::map<std::string, Parameter>& parameters() const;
  /// The batch norms' running means and variances by name.
  const std::map<std::string, Parameter>& statistics() const;
  /// The file's metadata.
  const std::map<std::string, std::string>& metadata() const;
  /// Whether it has a batch norm or a dropout for `training` to switch.
  bool has_training_mode() const;

  /// The model's outputs as expressions of these inputs. Further ones replace the initializers of
  /// their names, where the file lists those as inputs too. The batch may have another size than
  /// the file declares, if the model `takes_any_batch`.
  std::vector<Expr> operator()(const std::vector<Expr>& inputs,
                               const ApplyOptions& options = {}) const;
  /// A function from the inputs to the outputs. After the inputs, a call may give the initializers
  /// that the file lists as inputs too. Unlike `operator()`, it allows shapes that depend on data.
  Function compile(FunctionOptions options = {}) const;
  /// The outputs as that function builds them for these arguments, for `format_graph` and `to_dot`.
  std::vector<Expr> graph(const Function::Arguments& arguments) const;

  /// Whether the inputs' first axis is free, or provably can be freed.
  bool takes_any_batch() const;
  /// The model with that axis declared free, sharing the parameters. A ModelError says why not.
  Model with_free_batch() const;

  /// The final Gemm, MatMul or 1x1 Conv. A ModelError names what stands there instead.
  Head head() const;
  /// The model with a head of random weights for this many classes. It shares the other parameters.
  Model with_head(std::int64_t classes, std::uint64_t seed = 0) const;

  /// Writes the graph with the current weights and statistics. A failure leaves the old file whole.
  void save(const std::filesystem::path& path, const SaveOptions& options = {}) const;

 private:
  std::shared_ptr<const Impl> impl_;
};

/// Reads an ONNX file and its external data. A ModelError names the file and the cause, and lists
/// every unsupported operator.
Model load(const std::filesystem::path& path);
/// The same for the contents of a file that has no external data.
Model load_bytes(std::string_view bytes);

/// Writes the outputs, as a function of the inputs, to an ONNX file with the parameters' current
/// values. A ModelError names an operation that ONNX lacks. A failure leaves the old file whole.
void save(const std::filesystem::path& path, const std::vector<Expr>& inputs,
          const std::vector<Expr>& outputs, const SaveOptions& options = {});

}  // namespace FALTUNG_API faltung
