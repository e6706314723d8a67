#include <faltung/array.h>
#include <faltung/elementwise.h>
#include <faltung/network.h>

#include "functions/promote.h"

namespace faltung {
namespace {

/// x with mean 0 and variance 1 over the axes.
Expr normalize(const Expr& x, const Axes& axes, double epsilon) {
  const ReduceOptions over{.axis = axes, .keepdims = true};
  const Expr centered = x - mean(x, over);
  return centered * (1 / sqrt(mean(square(centered), over) + epsilon));
}

Expr scale_channels(Expr y, const Expr& scale, const Expr& bias) {
  if (scale) y = y * per_channel(scale, y, "the scale");
  return bias ? y + per_channel(bias, y, "the bias") : y;
}

void require_channels(const Expr& x) {
  if (x.ndim() < 2) fail<ShapeError>("x is {}, but must be (N, C, ...)", x);
}

}  // namespace

Expr batch_norm(const Expr& x, const Expr& scale, const Expr& bias, const Expr& mean,
                const Expr& var, const NormOptions& options) {
  return in_context("batch_norm", [&] {
    require_channels(x);
    if (!mean != !var) fail("give both mean and var, or neither");
    return in_real_type(x, [&](const Expr& v) {
      if (!mean) {
        Axes axes = axis_range(1, v.ndim());
        axes[0] = 0;
        return scale_channels(normalize(v, axes, options.epsilon), scale, bias);
      }
      const Expr variance = per_channel(var.astype(compute_type(var.dtype())), v, "var");
      const Expr factor = scale_channels(1 / sqrt(variance + options.epsilon), scale, {});
      return scale_channels((v - per_channel(mean, v, "mean")) * factor, {}, bias);
    });
  });
}

Expr layer_norm(const Expr& x, const Expr& scale, const Expr& bias,
                const LayerNormOptions& options) {
  return in_context("layer_norm", [&] {
    const Axes axes = axis_range(normalize_axis(options.axis, x.ndim()), x.ndim());
    return in_real_type(x, [&](const Expr& v) {
      Expr y = normalize(v, axes, options.epsilon);
      if (scale) y = y * broadcast_to(scale, y.shape());
      return bias ? y + broadcast_to(bias, y.shape()) : y;
    });
  });
}

Expr group_norm(const Expr& x, const Size& groups, const Expr& scale, const Expr& bias,
                const NormOptions& options) {
  return in_context("group_norm", [&] {
    require_channels(x);
    if (provably_negative(groups - 1) ||
        provably_differ(floor_divide(x.shape(1), groups) * groups, x.shape(1))) {
      fail<ShapeError>("{} groups do not divide the channels of {}", groups, x);
    }
    Shape grouped = x.shape();
    grouped[1] = floor_divide(x.shape(1), groups);
    grouped.insert(grouped.begin() + 1, groups);
    return in_real_type(x, [&](const Expr& v) {
      const Expr y = normalize(v.reshape(grouped), axis_range(2, x.ndim() + 1), options.epsilon);
      return scale_channels(y.reshape(x.shape()), scale, bias);
    });
  });
}

}  // namespace faltung
