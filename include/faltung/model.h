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
#include <variant>
#include <vector>

namespace FALTUNG_API faltung {

struct ApplyOptions {
  /// The names of the values to return, which may be interior ones. By default, the model's
  /// outputs.
  std::vector<std::string> outputs{};
  /// Batch norms use the batch's statistics and update their running ones, dropouts drop, and
  /// gradients pass straight through QuantizeLinear.
  bool training = false;
  /// What dropouts draw from. By default, the model's own source, whose seed is 0.
  std::optional<Random> rng{};
};

struct SaveOptions {
  /// Text that travels in the file, such as labels. It is added to what a model already has.
  std::map<std::string, std::string> metadata{};
  /// Puts the weights in a file beside the model, even where they would fit in its 2 GB.
  bool external_data = false;
  /// For a graph: one for each output. By default they are "output", or "output_0" and so on.
  std::vector<std::string> output_names{};
};

struct QuantizeOptions {
  /// The names of the Conv, ConvTranspose, Gemm and MatMul nodes to leave in float.
  std::vector<std::string> keep_float{};
  /// Leaves the costliest layers in float too, until no output's relative error is above this.
  std::optional<double> max_error{};
  /// Gives the weights 7 bits. Other runtimes' sums saturate with 8 on x86 CPUs without VNNI.
  bool reduce_range = false;
  /// The samples to measure the error on. By default, every eighth sample is kept back for that.
  std::vector<Function::Arguments> validation{};
  /// What errors call the samples, such as the names of their files. By default, their numbers.
  std::vector<std::string> sample_names{};
  /// By default, as many as the affinity mask and the CPU quota allow.
  std::optional<int> threads{};
  /// Called now and then with the steps that are done, their total, and what is being done.
  std::function<void(std::int64_t, std::int64_t, const std::string&)> progress{};
};

/// What quantising did to a model.
struct QuantizeReport {
  /// One of the model's outputs.
  struct Output {
    std::string name;  ///< as the model declares it
    /// The norm of its difference from the float model's, over the norm of that. For an output of
    /// integers, the share of them that differ.
    double error;
  };
  /// A convolution or a matrix product with stored weights.
  struct Layer {
    std::string name;      ///< of its node
    std::int64_t weights;  ///< how many it has
    bool is_quantized;     ///< whether they have 8 bits
    /// The relative error that it alone causes in the last layers' results, estimated from
    /// gradients.
    double error;
  };
  std::int64_t calibrated_on = 0;  ///< how many samples set the scales
  std::int64_t checked_on = 0;     ///< how many others the errors were measured on
  std::vector<Output> outputs{};   ///< empty if there were no others
  std::vector<Layer> layers{};     ///< the costliest first
  /// False if the graph depends on data. The scales and the layers' errors are then cruder.
  bool used_gradients = true;
  double share_in_8_bits = 0;  ///< of the weights, from 0 to 1
  double float_seconds = 0;    ///< a call of the float model on one sample
  double seconds = 0;          ///< the same for the quantised model
};
/// The report as text.
std::string to_string(const QuantizeReport& report);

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
    /// The name of the value that it reads, for `outputs`.
    std::string features{};
    /// The axis of its weight along which the classes lie.
    int class_axis = 0;
    /// The constant factor of its bias over that of its weight, such as a Gemm's beta / alpha.
    double bias_scale = 1;
  };
  /// A model as plain data and parameters, from which another process can put it together.
  struct Parts {
    std::string file;   ///< what errors call it
    std::string graph;  ///< an ONNX file without the values of the parameters and statistics
    std::map<std::string, Parameter> parameters, statistics;
    std::map<std::string, std::string> properties;
    std::map<std::string, std::vector<std::string>> axis_names;
    Random rng;
  };
  /// The model of these parts, which shares their parameters.
  explicit Model(const Parts& parts);
  /// Its parts. A ModelError if `save` would give one.
  Parts parts() const;

  struct Impl;
  explicit Model(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  /// The inputs, without those that are initializers.
  const std::vector<Value>& inputs() const;
  /// The outputs.
  const std::vector<Value>& outputs() const;
  /// The names of all that its nodes compute, in order. Any of them can be an output.
  std::vector<std::string> values() const;
  /// The inputs that have an initializer for a default.
  const std::vector<Value>& optional_inputs() const;
  /// What the file calls each axis of an input or an output. Empty for an axis without a name.
  const std::vector<std::string>& axis_names(const std::string& name) const;
  /// ONNX's name for the type of an input or an output: "tensor(float)", "seq(tensor(int64))".
  std::string type_of(const std::string& name) const;
  /// The trainable parameters by name: weights, biases, norm scales and slopes, but not running
  /// statistics or structural constants.
  const std::map<std::string, Parameter>& parameters() const;
  /// The shapes of the large float tensors that do not train, by name.
  std::map<std::string, Extents> frozen() const;
  /// Says how many values train, and which large tensors do not.
  std::string training_summary() const;
  /// The batch norms' running means and variances by name.
  const std::map<std::string, Parameter>& statistics() const;
  /// The file's metadata.
  const std::map<std::string, std::string>& metadata() const;
  /// The file's producer_name, domain, version, description, graph_name and graph_description.
  const std::map<std::string, std::string>& properties() const;
  /// Whether it has a batch norm or a dropout for `training` to switch.
  bool has_training_mode() const;
  /// Whether it has a QuantizeLinear, a DequantizeLinear or an operator on quantised values.
  bool is_quantized() const;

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

  /// The model without its demand that sizes of one name be equal, which ONNX Runtime does not
  /// check.
  Model with_unrelated_sizes() const;

  /// The model with these `values` as its outputs. It shares the parameters.
  Model with_outputs(const std::vector<std::string>& names) const;
  /// The model whose batch norms, in training, move their running statistics by this share of the
  /// way to the batch's. It shares the parameters.
  Model with_momentum(double momentum) const;

  /// The final Gemm, MatMul or 1x1 Conv. A ModelError names what stands there instead.
  Head head() const;
  /// The model with a head of random weights for this many classes. It shares the other parameters.
  Model with_head(std::int64_t classes, std::uint64_t seed = 0) const;

  /// The model with 8-bit weights and activations, in ONNX's QDQ form. Each sample has an array for
  /// each input, and a few dozen typical ones are enough. It shares no parameter with this one.
  Model quantize(const std::vector<Function::Arguments>& samples,
                 const QuantizeOptions& options = {}) const;
  /// What `quantize` measured, for a model that it returned.
  const std::optional<QuantizeReport>& quantize_report() const;

  /// Writes the graph with the current weights and statistics. A failure leaves the old file whole.
  void save(const std::filesystem::path& path, const SaveOptions& options = {}) const;

 private:
  friend class Session;
  std::shared_ptr<const Impl> impl_;
};

/// A compiled model whose inputs and outputs may be sequences and optionals.
class Session {
 public:
  /// An empty optional, a tensor or a sequence.
  using Datum = std::variant<std::monostate, Tensor, std::vector<Tensor>>;
  /// A call as one on tensors alone, for `explain` and the like.
  struct Call {
    Function function;              ///< for sequences of these lengths
    Function::Arguments arguments;  ///< the tensors, in order
  };

  explicit Session(const Model& model, FunctionOptions options = {});
  /// Computes the outputs from the inputs.
  std::vector<Datum> operator()(const std::vector<Datum>& inputs) const;
  /// What such a call runs.
  Call prepare(const std::vector<Datum>& inputs) const;

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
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
