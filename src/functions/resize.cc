// Resizing, one axis at a time. Positions are exact fractions, so no rounding error picks a wrong
// neighbour, and no device needs float64.
#include <faltung/array.h>
#include <faltung/elementwise.h>
#include <faltung/network.h>

#include <cmath>

#include "functions/promote.h"

namespace faltung {
namespace {

/// Output size over input size.
struct Ratio {
  Size output, input;
};

/// The simplest fraction that rounds to the scale as a float32: 0.7 means 7/10, not 0.69999999.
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

/// The input position of every output position, as numerator / denominator.
struct Positions {
  Expr numerator;
  Size denominator;
};

Positions locate(const Size& input, const Size& output, const Ratio& scale, Coordinates mode) {
  const Expr o = arange(output);
  if (mode == Coordinates::asymmetric) return {o * scale.input, scale.output};
  if (mode == Coordinates::align_corners) return {o * (input - 1), maximum(output - 1, 1)};
  return {(2 * o + 1) * scale.input - scale.output, 2 * scale.output};
}

Expr nearest(const Positions& at, Rounding rounding) {
  const Expr& n = at.numerator;
  const Size& d = at.denominator;
  if (rounding == Rounding::floor) return floor_divide(n, d);
  if (rounding == Rounding::ceil) return -floor_divide(-n, d);
  if (rounding == Rounding::round_prefer_ceil) return floor_divide(2 * n + d, 2 * d);
  return -floor_divide(d - 2 * n, 2 * d);
}

Expr resize_axis(const Expr& x, int axis, const Positions& at, const ResizeOptions& options) {
  const auto pick = [&](const Expr& index) {
    return take(x, clip(index, 0, x.shape(axis) - 1), axis);
  };
  if (options.mode == Interpolation::nearest) return pick(nearest(at, options.rounding));

  Shape line(x.ndim(), 1);
  line[axis] = at.numerator.shape(0);
  const Expr left = floor_divide(at.numerator, at.denominator);
  const Expr t =
      (remainder(at.numerator, at.denominator).astype(x.dtype()) / at.denominator).reshape(line);
  if (options.mode == Interpolation::linear) return pick(left) * (1 - t) + pick(left + 1) * t;

  const double a = options.cubic_a;
  const auto inner = [&](const Expr& d) { return ((a + 2) * d - (a + 3)) * d * d + 1; };
  const auto outer = [&](const Expr& d) { return a * (d - 1) * square(d - 2); };
  return pick(left - 1) * outer(1 + t) + pick(left) * inner(t) + pick(left + 1) * inner(1 - t) +
         pick(left + 2) * outer(2 - t);
}

Expr resize_axes(Expr x, const ResizeOptions& options) {
  if (options.size.empty() == options.scale.empty()) fail("give either size or scale");
  std::vector<double> scales = options.scale;
  if (scales.size() == 1 && x.ndim() > 3) scales.assign(x.ndim() - 2, options.scale[0]);
  Shape sizes = options.size;
  if (sizes.size() == 1 && x.ndim() > 3) sizes.assign(x.ndim() - 2, options.size[0]);
  const auto given = static_cast<int>(sizes.size() + scales.size());
  if (given > x.ndim()) fail<ShapeError>("{} axes are to be resized in {}", given, x);
  for (int i = 0; i < given; ++i) {
    const int axis = x.ndim() - given + i;
    const Size input = x.shape(axis);
    const Ratio ratio = scales.empty() ? Ratio{sizes[i], input} : to_ratio(scales[i]);
    if (provably_negative(ratio.output)) fail<ShapeError>("the size {} is negative", options.size);
    if (ratio.output == ratio.input) continue;
    const Size output =
        scales.empty() ? ratio.output : floor_divide(input * ratio.output, ratio.input);
    x = resize_axis(x, axis, locate(input, output, ratio, options.coordinates), options);
  }
  return x;
}

}  // namespace

Expr resize(const Expr& x, const ResizeOptions& options) {
  return in_context("resize", [&] {
    if (options.mode == Interpolation::nearest) return resize_axes(x, options);
    return in_real_type(x, [&](const Expr& v) { return resize_axes(v, options); });
  });
}

}  // namespace faltung
