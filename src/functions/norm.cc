#include "functions/norm.h"

#include <faltung/array.h>
#include <faltung/elementwise.h>
#include <faltung/network.h>

#include "functions/promote.h"
#include "ops/annotations.h"

namespace faltung {
namespace {

/// x with mean 0 and variance 1, where `average` says over what.
Expr normalize(const Expr& x, const std::function<Expr(const Expr&)>& average, double epsilon) {
  const Expr centered = x - average(x);
  return centered * (1 / sqrt(average(square(centered)) + epsilon));
}

Expr row_mean(const Expr& x) { return mean(x, {.axis = -1, .keepdims = true}); }

Expr scale_channels(Expr y, const Expr& scale, const Expr& bias) {
  if (scale) y = y * per_channel(scale, y, "the scale");
  return bias ? y + per_channel(bias, y, "the bias") : y;
}

void require_channels(const Expr& x) {
  if (x.ndim() < 2) fail<ShapeError>("x is {}, but must be (N, C, ...)", x);
}

/// Every axis but the channels.
ReduceOptions over_pixels(const Expr& x) {
  Axes axes = axis_range(1, x.ndim());
  axes[0] = 0;
  return {.axis = axes};
}

Size pixel_count(const Expr& x) {
  return x.shape(0) * element_count({x.shape().begin() + 2, x.shape().end()});
}

/// y, as a value that also moves a running statistic toward that of the batch.
Expr tracking(const Expr& y, const Expr& running, const Expr& batch, double momentum) {
  if (!is_parameter(running))
    fail("in training, mean and var must be parameters, but one is {}", running);
  const Expr old =
      expect_shape(running, batch.shape(), "a running statistic").astype(batch.dtype());
  return make(WithUpdate{}, {y, running, (old + momentum * (batch - old)).astype(running.dtype())});
}

}  // namespace

Type BatchNorm::infer(Operands in) const {
  if (tracked && provably_negative(pixel_count(in[0]) - 2)) {
    fail<ShapeError>("training needs more than one value per channel, but x is {}", in[0]);
  }
  return type_of(in[0]);
}

Exprs BatchNorm::gradient(const Expr& y, const Expr& g) const {
  const Exprs& in = y.node().inputs;
  const Expr& x = in[0];
  const auto spread = [&](const Expr& values) { return per_channel(values, x, "a statistic"); };
  const Expr centered = x - spread(in[3]);
  const Expr inverse = 1 / sqrt(in[4] + epsilon);
  const Expr factor = inverse * in[1];
  const Expr by_bias = sum(g, over_pixels(x));
  const Expr by_scale = sum(g * centered, over_pixels(x)) * inverse;
  if (!own_statistics) {
    return {g * spread(factor), by_scale, by_bias, -(by_bias * factor),
            -0.5 * by_scale * factor * inverse};
  }
  const Size n = pixel_count(x);
  return {(g - spread(by_bias / n) - centered * spread(by_scale * inverse / n)) * spread(factor),
          by_scale,
          by_bias,
          {},
          {}};
}

Expr BatchNorm::expand(Operands in) const {
  const Expr centered = in[0] - per_channel(in[3], in[0], "mean");
  return scale_channels(centered, 1 / sqrt(in[4] + epsilon) * in[1], in[2]);
}

Exprs LayerNorm::gradient(const Expr& y, const Expr& g) const {
  const Expr& x = operand(y);
  const ReduceOptions rows{.axis = axis_range(0, x.ndim() - 1)};
  return {make(LayerNormGrad{epsilon}, {x, operand(y, 1), g}),
          sum(g * normalize(x, row_mean, epsilon), rows), sum(g, rows)};
}

Expr LayerNorm::expand(Operands in) const {
  return normalize(in[0], row_mean, epsilon) * in[1] + in[2];
}

Expr LayerNormGrad::expand(Operands in) const {
  const Expr centered = in[0] - row_mean(in[0]);
  const Expr inverse = 1 / sqrt(row_mean(square(centered)) + epsilon);
  const Expr unit = centered * inverse;
  const Expr scaled = in[2] * in[1];
  return (scaled - row_mean(scaled) - unit * row_mean(scaled * unit)) * inverse;
}

AroundAxis Moments::around(const Expr& x) const {
  const Int outer = around_axis(extents(x), axes.front()).outer;
  const Int inner = around_axis(extents(x), axes.back()).inner;
  return {outer, count(x) / (outer * inner), inner};
}

Type Moments::infer(Operands in) const {
  Shape kept = in[0].shape();
  for (const int axis : axes) kept[axis] = 1;
  return {in[0].dtype(), {2 * element_count(kept)}};
}

Expr Moments::expand(Operands in) const {
  const ReduceOptions over{.axis = axes, .keepdims = true};
  const Expr squares = sum(square(in[0] - mean(in[0], over)), over);
  return stack({sum(in[0], over), squares}).reshape({-1});
}

Expr batch_norm(const Expr& x, const Expr& scale, const Expr& bias, const Expr& mean,
                const Expr& var, const BatchNormOptions& options) {
  return in_context("batch_norm", [&] {
    require_channels(x);
    if (!mean != !var) fail("give both mean and var, or neither");
    if (!(options.momentum >= 0 && options.momentum <= 1))
      fail("momentum is {}, but must be from 0 to 1", options.momentum);
    const DType dtype = real_type(result_type(Exprs{x, scale, bias, mean, var}));
    const Expr v = x.astype(compute_type(dtype));
    const auto each = [&](const Expr& given, double otherwise, const char* what) {
      return given ? expect_shape(given.astype(v.dtype()), {x.shape(1)}, what)
                   : full({x.shape(1)}, otherwise, v.dtype());
    };
    const bool own = !mean || options.training;
    const Expr center = own ? faltung::mean(v, over_pixels(v)) : each(mean, 0, "mean");
    const Expr variance =
        own ? faltung::mean(square(v - per_channel(center, v, "mean")), over_pixels(v))
            : each(var, 1, "var");
    Expr y = make(BatchNorm{options.epsilon, own, own && mean},
                  {v, each(scale, 1, "the scale"), each(bias, 0, "the bias"), center, variance});
    if (own && mean) {
      const Size n = pixel_count(x);
      y = tracking(y, mean, center, options.momentum);
      y = tracking(y, var, variance * n / (n - 1), options.momentum);
    }
    return y.astype(real_type(x.dtype()));
  });
}

Expr layer_norm(const Expr& x, const Expr& scale, const Expr& bias,
                const LayerNormOptions& options) {
  return in_context("layer_norm", [&] {
    // PyTorch's second argument is the shape that is normalised.
    if (scale && !is_float(scale.dtype()))
      fail("scale is {}, but must be floats; give the axes to normalise by `axis`", scale);
    const Axes axes = axis_range(normalize_axis(options.axis, x.ndim()), x.ndim());
    const auto average = [&](const Expr& v) { return mean(v, {.axis = axes, .keepdims = true}); };
    return in_real_type(x, [&](const Expr& v) {
      const auto fits = [&](const Expr& given) {
        return !given || (given.ndim() == 1 && given.dtype() == v.dtype());
      };
      if (axes.size() == 1 && fits(scale) && fits(bias)) {
        const Shape row = {v.shape(-1)};
        return make(LayerNorm{options.epsilon},
                    {v, scale ? broadcast_to(scale, row) : ones(row, v.dtype()),
                     bias ? broadcast_to(bias, row) : zeros(row, v.dtype())});
      }
      Expr y = normalize(v, average, options.epsilon);
      if (scale) y = y * broadcast_to(scale, y.shape());
      return bias ? y + broadcast_to(bias, y.shape()) : y;
    });
  });
}

Expr group_norm(const Expr& x, const Size& groups, const Expr& scale, const Expr& bias,
                const GroupNormOptions& options) {
  return in_context("group_norm", [&] {
    require_channels(x);
    if (provably_negative(groups - 1) ||
        provably_differ(floor_divide(x.shape(1), groups) * groups, x.shape(1))) {
      fail<ShapeError>("{} groups do not divide the channels of {}", groups, x);
    }
    // Only the channels' means are regrouped, so x can stay in whatever layout it has.
    const auto group_mean = [&](const Expr& v) {
      const Expr each = mean(v, {.axis = axis_range(2, x.ndim()), .keepdims = true});
      if (groups == x.shape(1)) return each;
      const Shape grouped{x.shape(0), groups, floor_divide(x.shape(1), groups)};
      return broadcast_to(mean(each.reshape(grouped), {.axis = 2, .keepdims = true}), grouped)
          .reshape(each.shape());
    };
    return in_real_type(x, [&](const Expr& v) {
      return scale_channels(normalize(v, group_mean, options.epsilon), scale, bias);
    });
  });
}

}  // namespace faltung
