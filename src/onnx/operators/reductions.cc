// Reductions and matrix products.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include <algorithm>
#include <cmath>

#include "onnx/operators.h"

namespace faltung::onnx {
namespace {

using Reduction = Expr (*)(const Expr&, const ReduceOptions&);

/// The mean, which for integers is rounded toward zero and never passes through a float.
Expr mean_in_type(const Expr& x, const ReduceOptions& options) {
  if (is_float(x.dtype())) return mean(x, options);
  return trunc_divide(sum(x.astype(DType::int64), options),
                      sum(ones(x.shape(), DType::int64), options));
}

/// The largest or smallest element. Of none, it is the type's limit on the other side.
template <bool kLargest>
Expr extreme(const Expr& x, const ReduceOptions& options) {
  if (std::ranges::count(x.shape(), Size(0)) == 0) return (kLargest ? max : min)(x, options);
  const Shape shape = sum(x, options).shape();
  if (is_float(x.dtype())) return full(shape, kLargest ? -HUGE_VAL : HUGE_VAL, x.dtype());
  if (x.dtype() == DType::boolean) return full(shape, !kLargest);
  if (x.dtype() == DType::uint8) return full(shape, kLargest ? 0 : UINT8_MAX, x.dtype());
  const Int top = INT64_MAX >> (64 - 8 * item_size(x.dtype()));
  return full(shape, kLargest ? -top - 1 : top, x.dtype());
}

/// `since` is the opset that made the axes an input.
Operator::Convert reduce(Reduction f, Int since) {
  return [f, since](Call& in) {
    Expr x = in[0];
    const Axes axes = to_axes(in.moved_to_input("axes", since, 1).value_or(Shape()), x.ndim());
    const bool keepdims = in.flag("keepdims", true);
    if (in.opset() >= since && in.flag("noop_with_empty_axes") && axes.empty()) return x;
    return f(x, {.axis = axes.empty() ? AxisSet() : axes, .keepdims = keepdims}).astype(x.dtype());
  };
}

Operator::Convert global_pool(Reduction f) {
  return [f](Call& in) {
    const Expr x = in[0];
    if (x.ndim() < 2) fail<ShapeError>("x is {}, but must be (N, C, ...)", x);
    Axes spatial;
    for (int axis = 2; axis < x.ndim(); ++axis) spatial.push_back(axis);
    return f(x, {.axis = spatial, .keepdims = true});
  };
}

Operator::Convert position_of(Reduction f) {
  return [f](Call& in) {
    const Expr x = in[0];
    const int axis = to_axis(in.integer("axis", 0), x.ndim());
    const ReduceOptions along{.axis = axis, .keepdims = in.flag("keepdims", true)};
    if (in.opset() < 12 || !in.flag("select_last_index")) return f(x, along);
    return (x.shape(axis) - 1) - f(flip(x, Axes{axis}), along);
  };
}

Expr running_sum(Call& in) {
  const Shape given = in.sizes(1);
  if (given.size() != 1) fail<ModelError>("the axis is {}, but must be one number", given);
  const Axes axis = to_axes(given, in[0].ndim());
  const bool reverse = in.flag("reverse");
  Expr y = cumsum(reverse ? flip(in[0], axis) : in[0], axis[0]);
  if (in.flag("exclusive")) {
    std::vector<std::pair<Size, Size>> widths(y.ndim(), {0, 0});
    std::vector<Index> kept(y.ndim(), Range{});
    widths[axis[0]].first = 1;
    kept[axis[0]] = Range{0, -1};
    y = pad(y, widths)[kept];
  }
  return (reverse ? flip(y, axis) : y).astype(in[0].dtype());
}

Expr gemm(Call& in) {
  const auto matrix = [&](std::size_t i, const std::string& transposed) {
    const Expr x = in[i];
    if (x.ndim() != 2 && (i != 0 || in.opset() < 29)) {
      fail<ShapeError>("input {} is {}, but must be a matrix", i, x);
    }
    return in.flag(transposed) && x.ndim() > 1 ? swapaxes(x, -1, -2) : x;
  };
  const auto scaled = [](const Expr& x, double factor) {
    if (factor == 1) return x;
    return (is_float(x.dtype()) ? x : x.astype(DType::float64)) * factor;
  };
  // A C that needs no broadcasting gives the same result with it.
  if (in.opset() < 7) in.accept("broadcast");
  Expr y = scaled(matmul(matrix(0, "transA"), matrix(1, "transB")), in.real("alpha", 1));
  const double beta = in.real("beta", 1);
  if (const Expr c = in.optional(2); c && beta != 0)
    y = y + broadcast_to(scaled(c, beta), y.shape());
  return y.astype(in[0].dtype());
}

}  // namespace

Operators reduction_operators() {
  return {
      {"ReduceSum", 1, "-s", reduce(sum, 13)},
      {"ReduceMean", 1, "-s", reduce(mean_in_type, 18)},
      {"ReduceMax", 1, "-s", reduce(extreme<true>, 18)},
      {"ReduceMin", 1, "-s", reduce(extreme<false>, 18)},
      {"ReduceProd", 1, "-s", reduce(prod, 18)},
      {"ArgMax", 1, "-", position_of(argmax)},
      {"ArgMin", 1, "-", position_of(argmin)},
      {"CumSum", 11, "-s", running_sum},
      {"GlobalAveragePool", 1, "-", global_pool(mean)},
      {"GlobalMaxPool", 1, "-", global_pool(max)},
      {"MatMul", 1, "w", [](Call& in) { return matmul(in[0], in[1]); }},
      {"Gemm", 6, "w", gemm},
  };
}

}  // namespace faltung::onnx
