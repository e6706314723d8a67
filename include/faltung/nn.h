// Layers: functions of an expression that own their parameters.
//
// A layer without a name is called after its kind and numbered as it is made: "conv#3". A
// Sequential numbers its layers afresh by position, and a checkpoint by their first use, so neither
// depends on the order in which they were made, or on what else the process has built.
#pragma once

#include <faltung/conv.h>
#include <faltung/random.h>

#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace FALTUNG_API faltung {
namespace nn {

/// Parameters with their names, in the order of the layers.
using NamedParameters = std::vector<std::pair<std::string, Parameter>>;

/// A function of an expression, and the state that it owns. Copies share that state.
class Layer {
 public:
  using Forward = std::function<Expr(const Expr& x, bool training)>;

  /// A layer made of others, such as a residual block. `parts` are those that `forward` calls,
  /// and `parameters` those that it reads itself. Each of these needs a name of its own.
  /// Calling a layer whose parameters are not among them is an Error, as they would not be trained.
  Layer(Forward forward, const std::vector<Layer>& parts,
        const std::vector<Parameter>& parameters = {});
  /// A plain function, such as relu, which owns nothing.
  template <class F>
    requires(!std::derived_from<F, Layer> && std::is_invocable_r_v<Expr, const F&, const Expr&>)
  Layer(F f) : forward_([f = std::move(f)](const Expr& x, bool /*training*/) { return f(x); }) {}

  /// The layer's output. In training, batch norm uses and tracks the batch's statistics, and
  /// dropout drops.
  Expr operator()(const Expr& x, bool training = false) const;
  /// The trainable parameters by name: not running statistics or random state.
  const NamedParameters& parameters() const { return parameters_; }

 protected:
  // Without a `name`, the layer is numbered among those of its `kind`.
  Layer(const std::string& kind, const std::string& name);
  /// Its name, or its kind and number.
  const std::string& name() const { return name_; }
  /// A new trainable parameter, called "name.role".
  Parameter add_parameter(const std::string& role, const Tensor& value);
  /// Says what a call computes.
  void set_forward(Forward forward) { forward_ = std::move(forward); }

 private:
  std::string name_;
  Forward forward_;
  NamedParameters parameters_;
  bool lists_parts_ = false;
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

struct DropoutOptions {
  /// The source of the layer's seed. Without one, each layer of a process has its own fixed seed.
  std::optional<Random> rng{};
  std::string name{};
};

/// `dropout` in training, and otherwise nothing.
class Dropout : public Layer {
 public:
  explicit Dropout(double p = 0.5, const DropoutOptions& options = {});
};

/// `max_pool` as a layer.
class MaxPool : public Layer {
 public:
  explicit MaxPool(const PerAxis& window, const PoolOptions& options = {});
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
};

}  // namespace nn
}  // namespace FALTUNG_API faltung
