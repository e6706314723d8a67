// Layers: functions of an expression that own their parameters.
//
// A layer without a name is called after its kind and numbered as it is made: "conv#3". A
// Sequential numbers its layers afresh by position, and a checkpoint by their first use, so neither
// depends on the order in which they were made, or on what else the process has built.
#pragma once

#include <faltung/conv.h>
#include <faltung/network.h>
#include <faltung/random.h>

#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace FALTUNG_API faltung {
namespace nn {

/// Parameters with their names, in the order of the layers.
using NamedParameters = std::vector<std::pair<std::string, Parameter>>;

/// Arrays under the names that PyTorch gives them.
using StateDict = std::map<std::string, Tensor>;

/// A function of an expression, and the state that it owns. Copies share that state.
class Layer {
 public:
  using Forward = std::function<Expr(const Expr& x, bool training)>;

  /// A layer made of others, such as a residual block. `parts` are those that `forward` calls,
  /// and `parameters` those that it reads itself. Each of these needs a name of its own.
  /// Calling a layer whose parameters are not among them is an Error, as they would not be trained.
  Layer(Forward forward, const std::vector<Layer>& parts,
        const std::vector<Parameter>& parameters = {});
  /// A plain function, such as relu, which owns nothing. `describe` shows the summary.
  template <class F>
    requires(!std::derived_from<F, Layer> && std::is_invocable_r_v<Expr, const F&, const Expr&>)
  Layer(F f, std::string summary = {})
      : summary_(std::move(summary)),
        forward_([f = std::move(f)](const Expr& x, bool /*training*/) { return f(x); }) {}

  /// The layer's output. In training, batch norm uses and tracks the batch's statistics, and
  /// dropout drops.
  Expr operator()(const Expr& x, bool training = false) const;
  /// The trainable parameters by name: not running statistics or random state.
  const NamedParameters& parameters() const { return parameters_; }

  /// The weights and statistics that it holds itself, and not through its parts, by their roles.
  const NamedParameters& own_state() const { return own_state_; }

  /// The layers that it is made of.
  const std::vector<Layer>& parts() const;
  /// Whether it has a batch norm or a dropout for `training` to switch.
  bool has_training_mode() const;
  /// The same layer, which a container's `state_dict` lists under this key and not its position.
  Layer keyed(std::string key) const;

  /// The weights and running statistics, named as PyTorch names those of a module of the same
  /// form: "0.weight", "2.1.running_mean". A layer with a `name` goes by that alone.
  StateDict state_dict() const;
  /// Assigns all that `state_dict` gives, or nothing if an array does not fit. With `strict`, it is
  /// also an Error if one is missing or left over. Returns the names of those that were not
  /// assigned.
  std::vector<std::string> load_state_dict(const StateDict& state, bool strict = true) const;
  /// The layers as an indented list, with the number of trainable values.
  std::string describe() const;

 protected:
  // Without a `name`, the layer is numbered among those of its `kind`.
  Layer(const std::string& kind, const std::string& name);
  /// Its name, or its kind and number.
  const std::string& name() const { return name_; }
  /// A new trainable parameter, called "name.role".
  Parameter add_parameter(const std::string& role, const Tensor& value);
  /// The same for state that is not trained.
  Parameter add_buffer(const std::string& role, const Tensor& value);
  /// Says what `describe` shows, and whether `training` matters.
  void set_summary(std::string summary, bool has_training_mode = false);
  /// Builds an expression as a call of this layer.
  Expr apply(const std::function<Expr()>& build) const;
  /// Says what a call computes.
  void set_forward(Forward forward) { forward_ = std::move(forward); }

 private:
  void collect_state(const std::string& prefix, NamedParameters& state) const;
  std::string outline(const std::string& indent) const;

  std::string name_, key_, summary_;
  Forward forward_;
  NamedParameters parameters_;
  /// What it holds itself, by role.
  NamedParameters own_state_;
  /// Null unless it lists them.
  std::shared_ptr<const std::vector<Layer>> parts_;
  bool has_given_name_ = false, has_training_mode_ = false;
};

/// How weights start. Biases start at zero, but for `standard`.
enum class Init : std::uint8_t {
  standard,         ///< "default": PyTorch's, weights and biases uniform within 1 / sqrt(fan_in)
  kaiming_normal,   ///< a variance of 2 / fan_in
  kaiming_uniform,  ///< the same variance
  xavier_normal,    ///< a variance of 2 / (fan_in + fan_out)
  xavier_uniform,   ///< the same variance
  zeros,
};

struct ConvLayerOptions {
  /// The number of spatial axes.
  int rank = 2;
  PerAxis stride = 1;
  Padding padding = Padding::valid();
  /// For ConvTranspose: the positions that are added at the end of each axis.
  PerAxis output_padding = 0;
  PerAxis dilation = 1;
  std::int64_t groups = 1;
  bool flip = false;
  Algorithm algorithm = Algorithm::automatic;
  bool bias = true;
  Init init = Init::standard;
  /// The source of the first weights. Without one, each layer of a process has its own fixed seed.
  std::optional<Random> rng{};
  std::string name{};
};

/// `conv` with a weight of (out_channels, in_channels / groups, kernel...).
class Conv : public Layer {
 public:
  Conv(std::int64_t in_channels, std::int64_t out_channels, const PerAxis& kernel,
       const ConvLayerOptions& options = {});
  /// The weight.
  const Parameter& weight() const { return weight_; }
  /// The bias, if there is one.
  const Parameter& bias() const { return bias_; }

 private:
  Parameter weight_, bias_;
};

/// `conv_transpose` with a weight of (in_channels, out_channels / groups, kernel...).
class ConvTranspose : public Layer {
 public:
  ConvTranspose(std::int64_t in_channels, std::int64_t out_channels, const PerAxis& kernel,
                const ConvLayerOptions& options = {});
  /// The weight.
  const Parameter& weight() const { return weight_; }
  /// The bias, if there is one.
  const Parameter& bias() const { return bias_; }

 private:
  Parameter weight_, bias_;
};

struct LinearOptions {
  bool bias = true;
  Init init = Init::standard;
  /// The source of the first weights. Without one, each layer of a process has its own fixed seed.
  std::optional<Random> rng{};
  std::string name{};
};

/// A dense layer on the last axis, with a weight of (out_features, in_features).
class Linear : public Layer {
 public:
  Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {});
  /// The weight.
  const Parameter& weight() const { return weight_; }
  /// The bias, if there is one.
  const Parameter& bias() const { return bias_; }

 private:
  Parameter weight_, bias_;
};

struct BatchNormLayerOptions {
  double epsilon = 1e-5;
  /// The share of the way that a training call moves the running statistics toward the batch's.
  double momentum = 0.1;
  std::string name{};
};

/// `batch_norm` of (N, channels, ...), with running statistics.
class BatchNorm : public Layer {
 public:
  explicit BatchNorm(std::int64_t channels, const BatchNormLayerOptions& options = {});
  /// The weight.
  const Parameter& weight() const { return weight_; }
  /// The bias, if there is one.
  const Parameter& bias() const { return bias_; }
  /// The running mean.
  const Parameter& running_mean() const { return running_mean_; }
  /// The running, unbiased variance.
  const Parameter& running_var() const { return running_var_; }

 private:
  Parameter weight_, bias_, running_mean_, running_var_;
};

struct NormOptions {
  double epsilon = 1e-5;
  /// Whether it has a weight and a bias. By default it has, except for InstanceNorm.
  std::optional<bool> affine{};
  std::string name{};
};

/// `layer_norm` of the last axes, which have this shape.
class LayerNorm : public Layer {
 public:
  explicit LayerNorm(const Shape& shape, const NormOptions& options = {});
  explicit LayerNorm(std::int64_t size, const NormOptions& options = {})
      : LayerNorm(Shape{size}, options) {}
  /// The weight, if there is one.
  const Parameter& weight() const { return weight_; }
  /// The bias, if there is one.
  const Parameter& bias() const { return bias_; }

 private:
  Parameter weight_, bias_;
};

/// `group_norm` of (N, channels, ...).
class GroupNorm : public Layer {
 public:
  GroupNorm(std::int64_t groups, std::int64_t channels, const NormOptions& options = {});
  /// The weight, if there is one.
  const Parameter& weight() const { return weight_; }
  /// The bias, if there is one.
  const Parameter& bias() const { return bias_; }

 private:
  Parameter weight_, bias_;
};

/// Normalises each channel of each sample of (N, channels, ...).
class InstanceNorm : public Layer {
 public:
  explicit InstanceNorm(std::int64_t channels, const NormOptions& options = {});
  /// The weight, if there is one.
  const Parameter& weight() const { return weight_; }
  /// The bias, if there is one.
  const Parameter& bias() const { return bias_; }

 private:
  Parameter weight_, bias_;
};

struct EmbeddingOptions {
  /// The source of the first weights. Without one, each layer of a process has its own fixed seed.
  std::optional<Random> rng{};
  std::string name{};
};

/// Looks up a row of its weight, which is (count, size), for each integer of the input.
class Embedding : public Layer {
 public:
  Embedding(std::int64_t count, std::int64_t size, const EmbeddingOptions& options = {});
  /// The weight.
  const Parameter& weight() const { return weight_; }

 private:
  Parameter weight_;
};

struct MultiheadAttentionOptions {
  bool bias = true;
  /// Whether position i sees only the positions from 0 to i.
  bool causal = false;
  /// The source of the first weights. Without one, each layer of a process has its own fixed seed.
  std::optional<Random> rng{};
  std::string name{};
};

/// Self-attention of (N, length, size), with projections before and after it.
class MultiheadAttention : public Layer {
 public:
  MultiheadAttention(std::int64_t size, std::int64_t heads,
                     const MultiheadAttentionOptions& options = {});
  /// Attention to other sequences. The mask is as for `attention`, so true means that the key is
  /// seen, unlike in PyTorch's layer. It broadcasts against (N, heads, queries, keys).
  Expr attend(const Expr& query, const Expr& key, const Expr& value, const Expr& mask = {}) const;

 private:
  std::function<Expr(const Expr&, const Expr&, const Expr&, const Expr&)> attend_;
};

struct LSTMOptions {
  std::int64_t num_layers = 1;
  /// Whether a second set of weights reads the sequence backwards, which doubles the outputs.
  bool bidirectional = false;
  /// The source of the first weights. Without one, each layer of a process has its own fixed seed.
  std::optional<Random> rng{};
  std::string name{};
};

/// From (N, length, input_size) to the hidden state after each position, starting from zeros.
class LSTM : public Layer {
 public:
  /// A call's outputs, and the states in which it ends.
  struct Result {
    Expr output;  ///< (N, length, directions x hidden_size)
    Expr hidden;  ///< (layers x directions, N, hidden_size)
    Expr cell;    ///< of the same shape
  };
  LSTM(std::int64_t input_size, std::int64_t hidden_size, const LSTMOptions& options = {});
  /// A call that starts from these states, and also gives the last ones.
  Result run(const Expr& x, const Expr& hidden = {}, const Expr& cell = {}) const;

 private:
  std::function<Result(const Expr&, const Expr&, const Expr&)> run_;
};

struct DropoutOptions {
  /// The source of the layer's seed. Without one, each layer of a process has its own fixed seed.
  std::optional<Random> rng{};
  std::string name{};
};

/// `dropout` in training, and otherwise nothing.
class Dropout : public Layer {
 public:
  explicit Dropout(double p = 0.5, const DropoutOptions& options = {});
  /// What it draws from.
  const Random& rng() const { return rng_; }

 private:
  Random rng_;
};

/// `max_pool` as a layer.
class MaxPool : public Layer {
 public:
  explicit MaxPool(const PerAxis& window, const PoolOptions& options = {});
};

/// `avg_pool` as a layer.
class AvgPool : public Layer {
 public:
  explicit AvgPool(const PerAxis& window, const PoolOptions& options = {});
};

/// `adaptive_avg_pool` as a layer.
class AdaptiveAvgPool : public Layer {
 public:
  explicit AdaptiveAvgPool(const PerAxis& size);
};

struct UpsampleOptions {
  Interpolation mode = Interpolation::nearest;
  /// Whether the corner pixels stay where they are. It needs another mode than nearest.
  bool align_corners = false;
};

/// Enlarges the spatial axes by one factor, or by one for each, as PyTorch's layer does.
class Upsample : public Layer {
 public:
  explicit Upsample(const std::vector<double>& scale, const UpsampleOptions& options = {});
  explicit Upsample(double scale, const UpsampleOptions& options = {})
      : Upsample(std::vector{scale}, options) {}
};

/// Merges all axes but the first.
class Flatten : public Layer {
 public:
  Flatten();
};

/// Layers and plain functions, applied in turn.
class Sequential : public Layer {
 public:
  explicit Sequential(const std::vector<Layer>& layers);
  Sequential(std::initializer_list<Layer> layers) : Sequential(std::vector<Layer>(layers)) {}
  /// One of its layers.
  const Layer& operator[](std::size_t i) const;
};

}  // namespace nn
}  // namespace FALTUNG_API faltung
