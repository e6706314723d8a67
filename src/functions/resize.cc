// Resizing, one axis at a time. Positions are exact fractions, so no rounding error picks a wrong
// neighbour, and no device needs float64.
#include "functions/resize.h"

#include <faltung/array.h>
#include <faltung/elementwise.h>

#include <cmath>

#include "functions/promote.h"
#include "ops/gather.h"

namespace faltung {
namespace {

Expr nearest(const Positions& at, Rounding rounding) {
  const Expr& n = at.numerator;
  const Size& d = at.denominator;
  if (rounding == Rounding::floor) return floor_divide(n, d);
  if (rounding == Rounding::ceil) return -floor_divide(-n, d);
  if (rounding == Rounding::round_prefer_ceil) return floor_divide(2 * n + d, 2 * d);
  return -floor_divide(d - 2 * n, 2 * d);
}

Expr resize_axes(Expr x, const ResizeOptions& options) {
  if (options.size.empty() == options.scale.empty()) fail("give either size or scale");
  std::vector<double> scales = options.scale;
  if (scales.size() == 1 && x.ndim() > 3) scales.assign(x.ndim() - 2, options.scale[0]);
  Shape sizes = options.size;
  if (sizes.size() == 1 && x.ndim() > 3) sizes.assign(x.ndim() - 2, options.size[0]);
  const auto given = static_cast<int>(sizes.size() + scales.size());
  if (given > x.ndim()) fail<ShapeError>("{} axes are to be resized in {}", given, x);
  // The last axis has the shortest runs of memory, so it goes while an enlarged image is smallest.
  for (int i = given; i-- > 0;) {
    const int axis = x.ndim() - given + i;
    const Size input = x.shape(axis);
    const Ratio ratio = scales.empty() ? Ratio{sizes[i], input} : to_ratio(scales[i]);
    if (provably_negative(ratio.output)) fail<ShapeError>("the size {} is negative", options.size);
    if (ratio.output == ratio.input) continue;
    const Size output =
        scales.empty() ? ratio.output : floor_divide(input * ratio.output, ratio.input);
    x = resample(x, axis, locate(input, output, ratio, options.coordinates),
                 {options.mode, options.rounding, options.cubic_a,
                  options.antialias ? ratio : Ratio{1, 1}, options.antialias});
    const bool is_exact = scales.empty() || output * ratio.input == input * ratio.output;
    if (as<Resample>(x) && is_exact && !options.antialias) {
      const Resample::Origin origin{true, options.mode, options.coordinates, options.rounding,
                                    options.cubic_a};
      x = make(Resample{axis, origin}, x.node().inputs);
    }
  }
  return x;
}

Exprs with_first(Operands in, const Expr& x) {
  Exprs operands(in.begin(), in.end());
  operands[0] = x;
  return operands;
}

Expr by_weights(const Resample& op, Operands in, const Expr& dy) {
  Axes others = axis_range(0, dy.ndim());
  std::erase(others, op.axis);
  Exprs taps;
  for (Int t = 0; t < in[1].shape(1).value(); ++t)
    taps.push_back(sum(dy * op.tap(in, t), {.axis = others}));
  return stack(taps, 1);
}

}  // namespace

Expr Resample::tap(Operands in, Int t) const {
  Shape line(in[0].ndim(), 1);
  line[axis] = in[1].shape(0);
  Axes others = axis_range(0, in[0].ndim());
  std::erase(others, axis);
  return make(Gather{axis, others}, {in[0], in[1][{Range{}, t}].reshape(line)});
}

Expr Resample::weights(Operands in, Int t) const {
  Shape line(in[0].ndim() - axis, 1);
  line[0] = in[1].shape(0);
  return in[2][{Range{}, t}].reshape(line);
}

Type Resample::infer(Operands in) const {
  Type type = type_of(in[0]);
  type.shape[axis] = in[1].shape(0);
  return type;
}

Exprs Resample::gradient(const Expr& y, const Expr& g) const {
  const Exprs& in = y.node().inputs;
  const Expr by_x = make(ResampleGrad{axis, in[0].shape(axis)}, with_first(in, g));
  if (in.size() == 2) return {by_x, {}};
  return {by_x, {}, by_weights(*this, in, g)};
}

// The taps stay apart, so that the rank and the layout stay too.
Expr Resample::expand(Operands in) const {
  if (in.size() == 2) return tap(in, 0);
  Expr y = tap(in, 0) * weights(in, 0);
  for (Int t = 1; t < in[1].shape(1).value(); ++t) y = y + tap(in, t) * weights(in, t);
  return y;
}

Type ResampleGrad::infer(Operands in) const {
  Type type = type_of(in[0]);
  type.shape[axis] = size;
  return type;
}

Exprs ResampleGrad::gradient(const Expr& dx, const Expr& g) const {
  const Exprs in = with_first(dx.node().inputs, g);
  const Resample forward{axis};
  if (in.size() == 2) return {make(forward, in), {}};
  return {make(forward, in), {}, by_weights(forward, in, operand(dx))};
}

Expr ResampleGrad::expand(Operands in) const {
  const Resample forward{axis};
  const Exprs operands = with_first(in, zeros(infer(in).shape, in[0].dtype()));
  Expr dx;
  for (Int t = 0; t < in[1].shape(1).value(); ++t) {
    const Expr read = forward.tap(operands, t);
    const Expr part = in.size() == 2 ? in[0] : in[0] * forward.weights(in, t);
    const Expr term = read.node().op->gradient(read, part)[0];
    dx = dx ? dx + term : term;
  }
  return dx;
}

Ratio to_ratio(double scale) {
  if (!(scale > 1e-6 && scale < 1e6)) fail<ShapeError>("the scale {} is out of range", scale);
  std::pair<Int, Int> previous{0, 1};
  std::pair<Int, Int> current{1, 0};
  for (double rest = scale;; rest = 1 / (rest - std::floor(rest))) {
    const auto whole = static_cast<Int>(rest);
    previous = std::exchange(current, {whole * current.first + previous.first,
                                       whole * current.second + previous.second});
    const double value = static_cast<double>(current.first) / static_cast<double>(current.second);
    if (std::abs(value - scale) <= scale * 0x1p-24) return {current.first, current.second};
  }
}

Positions locate(const Size& input, const Size& output, const Ratio& scale, Coordinates mode) {
  const Expr o = arange(output);
  if (mode == Coordinates::asymmetric) return {o * scale.input, scale.output};
  if (mode == Coordinates::align_corners) return {o * (input - 1), maximum(output - 1, 1)};
  return {(2 * o + 1) * scale.input - scale.output, 2 * scale.output};
}

Expr tap_weight(const Expr& distance, Interpolation mode, double a) {
  const Expr d = abs(distance);
  if (mode == Interpolation::linear) return maximum(1 - d, 0);
  return where(less(d, 1), ((a + 2) * d - (a + 3)) * d * d + 1,
               where(less(d, 2), a * (d - 1) * square(d - 2), 0));
}

Expr resample(const Expr& x, int axis, const Positions& at, const Resampling& filter) {
  const Size& size = x.shape(axis);
  const Size& count = at.numerator.shape(0);
  if (size == 0 && count != 0) fail<ShapeError>("axis {} of {} has no values to resample", axis, x);
  const auto inside = [&](const Expr& index) {
    return clip(index.astype(DType::int64), 0, size - 1);
  };
  if (filter.mode == Interpolation::nearest)
    return make(Resample{axis}, {x, expand_dims(inside(nearest(at, filter.rounding)), {1})});

  // Each output position has a row of taps, half of them on either side.
  const Ratio narrowing{maximum(minimum(filter.scale.output, filter.scale.input), 1),
                        maximum(filter.scale.input, 1)};
  const Int radius = filter.mode == Interpolation::linear ? 1 : 2;
  const Size reach = -floor_divide(-radius * narrowing.input, narrowing.output);
  const Expr offsets = arange(1 - reach, 1 + reach);
  const Expr numerator = expand_dims(at.numerator, {1});
  const Expr indices = floor_divide(numerator, at.denominator).astype(DType::int64) + offsets;
  const Expr fraction = remainder(numerator, at.denominator).astype(x.dtype()) / at.denominator;
  Expr weights = tap_weight((offsets - fraction) * narrowing.output / narrowing.input, filter.mode,
                            filter.cubic_a);
  if (filter.inside_only) weights = where(equal(indices, clip(indices, 0, size - 1)), weights, 0);
  if (filter.inside_only || reach != radius) {
    weights = weights / sum(weights, {.axis = 1, .keepdims = true});
  }

  if (reach == radius) return make(Resample{axis}, {x, inside(indices), weights});
  Shape line(x.ndim() - axis + 1, 1);
  line[0] = count;
  line[1] = indices.shape(1);
  return sum(take(x, inside(indices), axis) * weights.reshape(line), {.axis = axis + 1});
}

Expr resize(const Expr& x, const ResizeOptions& options) {
  return in_context("resize", [&] {
    if (options.mode == Interpolation::nearest) {
      if (options.antialias) fail("antialias needs the mode linear or cubic");
      return resize_axes(x, options);
    }
    return in_real_type(x, [&](const Expr& v) { return resize_axes(v, options); });
  });
}

}  // namespace faltung
