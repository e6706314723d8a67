// Running sums and products along an axis.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include <cmath>

#include "functions/promote.h"
#include "onnx/operators.h"
#include "onnx/operators/inputs.h"
#include "ops/movement.h"

namespace faltung::onnx {
namespace {

/// x moved `by` positions along the axis, behind so many of `filler`.
Expr shifted(const Expr& x, int axis, Int by, const Operand& filler) {
  std::vector<std::pair<Size, Size>> widths(x.ndim(), {0, 0});
  widths[axis].first = by;
  return slice_axis(pad(x, widths, {.constant_values = filler}), axis, 0, x.shape(axis));
}

/// Each step doubles the number of elements that every position has combined.
template <class Combine>
Expr doubling_scan(Expr x, int axis, const Operand& neutral, const Combine& combine) {
  for (Int by = 1; by < x.shape(axis).value(); by *= 2)
    x = combine(shifted(x, axis, by, neutral), x);
  return x;
}

Operator::Convert running(bool multiplies) {
  return [multiplies](Call& in) {
    const int axis = to_axis(one_size(in, 1).value(), in[0].ndim());
    const bool reverse = in.flag("reverse");
    const Expr x = reverse ? flip(in[0], axis) : in[0];
    Expr y = multiplies ? doubling_scan(x, axis, 1, multiply) : cumsum(x, axis);
    if (in.flag("exclusive")) y = shifted(y, axis, 1, multiplies ? 1 : 0);
    return (reverse ? flip(y, axis) : y).astype(x.dtype());
  };
}

Expr log_add_exp(const Expr& a, const Expr& b) {
  const Expr top = maximum(a, b);
  const Expr is_finite = isfinite(top);
  // The where()s keep Inf - Inf out of the result and its gradient.
  const Expr gap = where(is_finite, minimum(a, b), 0) - where(is_finite, top, 0);
  return top + log1p(exp(gap));
}

Expr log_cum_sum_exp(Call& in) {
  const Expr x = floats(in, 0);
  return doubling_scan(x, to_axis(in.integer("axis", 0), x.ndim()), -HUGE_VAL, log_add_exp);
}

}  // namespace

Operators running_operators() {
  return {
      {"CumSum", 11, "-s", running(false)},
      {"CumProd", 26, "-s", running(true)},
      {"LogCumSumExp", 29, "-", log_cum_sum_exp},
  };
}

}  // namespace faltung::onnx
