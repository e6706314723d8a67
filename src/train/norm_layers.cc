#include <faltung/array.h>
#include <faltung/nn.h>

#include <algorithm>

#include "graph/check.h"
#include "train/init.h"

namespace faltung::nn {
namespace {

Tensor filled(const Extents& shape, float value) {
  Tensor result = Tensor::empty(DType::float32, shape);
  std::ranges::fill(result.mutable_values<float>(), value);
  return result;
}

/// Without weights, nothing else would notice an input of another size.
void expect_channels(const char* layer, const Expr& x, std::int64_t channels) {
  if (x.ndim() < 2 || (x.shape(1).known() && x.shape(1) != channels))
    fail<ShapeError>("{}: x is {}, but must be (N, {}, ...)", layer, x, channels);
}

}  // namespace

BatchNorm::BatchNorm(std::int64_t channels, const BatchNormLayerOptions& options)
    : Layer("batch_norm", options.name),
      weight_(
          add_parameter("weight", filled({train::positive(channels, "BatchNorm: channels")}, 1))),
      bias_(add_parameter("bias", filled({channels}, 0))),
      running_mean_(add_buffer("running_mean", filled({channels}, 0))),
      running_var_(add_buffer("running_var", filled({channels}, 1))) {
  set_summary(text("BatchNorm({})", channels), true);
  set_forward([scale = weight_, bias = bias_, mean = running_mean_, var = running_var_, options](
                  const Expr& x, bool training) {
    return batch_norm(x, scale, bias, mean, var, {options.epsilon, training, options.momentum});
  });
}

LayerNorm::LayerNorm(const Shape& shape, const NormOptions& options)
    : Layer("layer_norm", options.name) {
  const Extents sizes = to_extents(shape);
  train::positive(sizes.empty() ? 0 : std::ranges::min(sizes), "LayerNorm: a size");
  if (options.affine.value_or(true)) {
    weight_ = add_parameter("weight", filled(sizes, 1));
    bias_ = add_parameter("bias", filled(sizes, 0));
  }
  set_summary(text("LayerNorm({})", join(sizes, ", ")));
  set_forward([scale = weight_, bias = bias_, shape, epsilon = options.epsilon](const Expr& x,
                                                                                bool /*training*/) {
    const int axes = static_cast<int>(shape.size());
    const auto fits = [](const Size& given, const Size& wanted) {
      return !given.known() || given == wanted;
    };
    if (x.ndim() < axes || !std::ranges::equal(std::span(x.shape()).last(axes), shape, fits))
      fail<ShapeError>("LayerNorm: x is {}, but must end in {}", x, shape);
    return layer_norm(x, scale, bias, {.axis = -axes, .epsilon = epsilon});
  });
}

GroupNorm::GroupNorm(std::int64_t groups, std::int64_t channels, const NormOptions& options)
    : Layer("group_norm", options.name) {
  if (train::positive(channels, "GroupNorm: channels") %
          train::positive(groups, "GroupNorm: groups") !=
      0)
    fail<ShapeError>("GroupNorm: {} groups do not divide {} channels", groups, channels);
  if (options.affine.value_or(true)) {
    weight_ = add_parameter("weight", filled({channels}, 1));
    bias_ = add_parameter("bias", filled({channels}, 0));
  }
  set_summary(text("GroupNorm({}, {})", groups, channels));
  set_forward([scale = weight_, bias = bias_, groups, channels, epsilon = options.epsilon](
                  const Expr& x, bool /*training*/) {
    expect_channels("GroupNorm", x, channels);
    return group_norm(x, groups, scale, bias, {epsilon});
  });
}

InstanceNorm::InstanceNorm(std::int64_t channels, const NormOptions& options)
    : Layer("instance_norm", options.name) {
  train::positive(channels, "InstanceNorm: channels");
  if (options.affine.value_or(false)) {
    weight_ = add_parameter("weight", filled({channels}, 1));
    bias_ = add_parameter("bias", filled({channels}, 0));
  }
  set_summary(text("InstanceNorm({})", channels));
  set_forward([scale = weight_, bias = bias_, channels, epsilon = options.epsilon](
                  const Expr& x, bool /*training*/) {
    expect_channels("InstanceNorm", x, channels);
    return group_norm(x, channels, scale, bias, {epsilon});
  });
}

}  // namespace faltung::nn
