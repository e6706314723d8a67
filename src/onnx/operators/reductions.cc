// Reductions and matrix products.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include <algorithm>
#include <cmath>

#include "functions/promote.h"
#include "onnx/operators.h"
#include "onnx/operators/inputs.h"

namespace faltung::onnx {
namespace {

using Reduction = Expr (*)(const Expr&, const ReduceOptions&);

/// The mean, which for integers is rounded toward zero and never passes through a float.
Expr mean_in_type(const Expr& x, const ReduceOptions& options) {
  if (is_float(x.dtype())) return mean(x, options);
  const DType wide = x.dtype() == DType::uint64 ? DType::uint64 : DType::int64;
  return trunc_divide(sum(x.astype(wide), options), sum(ones(x.shape(), wide), options));
}

/// The largest or smallest element. Of none, it is the type's limit on the other side.
template <bool kLargest>
Expr extreme(const Expr& x, const ReduceOptions& options) {
  if (std::ranges::count(x.shape(), Size(0)) == 0) return (kLargest ? max : min)(x, options);
  const Shape shape = sum(x, options).shape();
  if (is_float(x.dtype())) return full(shape, kLargest ? -HUGE_VAL : HUGE_VAL, x.dtype());
  // The bits of uint64's largest value are those of -1.
  const ElementType& type = type_info(x.dtype());
  return full(shape, kLargest ? type.lowest() : static_cast<Int>(type.highest()), DType::int64)
      .astype(x.dtype());
}

Expr sum_of_sizes(const Expr& x, const ReduceOptions& options) { return sum(abs(x), options); }
Expr sum_of_squares(const Expr& x, const ReduceOptions& options) { return sum(square(x), options); }

/// A real result for integers is computed in float64, and then rounded toward zero.
Expr as_real(const Expr& x) { return is_float(x.dtype()) ? x : x.astype(DType::float64); }

/// As in PyTorch, the gradient at zero is zero.
Expr length(const Expr& x, const ReduceOptions& options) {
  const Expr squares = sum_of_squares(as_real(x), options);
  const Expr is_zero = equal(squares, 0);
  return where(is_zero, 0, sqrt(where(is_zero, 1, squares)));
}

Expr log_of_sum(const Expr& x, const ReduceOptions& options) {
  return log(sum(as_real(x), options));
}

Expr log_of_exponentials(const Expr& x, const ReduceOptions& options) {
  return contains(x.shape(), Size(0)) ? log_of_sum(x, options) : logsumexp(as_real(x), options);
}

/// `since` is the opset that made the axes an input.
Operator::Convert reduce(Reduction f, Int since) {
  return [f, since](Call& in) {
    const Expr x = in[0];
    const Axes axes = to_axes(in.moved_to_input("axes", since, 1).value_or(Shape()), x.ndim());
    // Over no axes, ReduceL1 and the like still do what they do to each element.
    const bool none_means_all = !in.flag("noop_with_empty_axes");
    const ReduceOptions options{.axis = axes.empty() && none_means_all ? AxisSet() : axes,
                                .keepdims = in.flag("keepdims", true)};
    const Expr wide = is_float(x.dtype()) ? x.astype(compute_type(x.dtype())) : x;
    return f(wide, options).astype(x.dtype());
  };
}

Operator::Convert global_pool(Reduction f) {
  return [f](Call& in) {
    const Expr x = in[0];
    require_channels(x);
    return f(x, {.axis = axis_range(2, x.ndim()), .keepdims = true});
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

Expr global_lp_pool(Call& in) {
  const Expr x = floats(in, 0);
  require_channels(x);
  const double p = in.real("p", 2);
  if (!(p >= 1)) fail<ModelError>("p is {}, but must be at least 1", p);
  const Expr total = sum(power(abs(x), p), {.axis = axis_range(2, x.ndim()), .keepdims = true});
  const Expr is_zero = equal(total, 0);
  return where(is_zero, 0, power(where(is_zero, 1, total), 1 / p));
}

Expr gemm(Call& in) {
  const auto matrix = [&](std::size_t i, const std::string& transposed) {
    const Expr x = in[i];
    if (x.ndim() != 2 && (i != 0 || in.opset() < 29)) {
      fail<ShapeError>("input {} is {}, but must be a matrix", i, x);
    }
    return in.integer(transposed, 0) != 0 && x.ndim() > 1 ? swapaxes(x, -1, -2) : x;
  };
  const auto scaled = [](const Expr& x, double factor) {
    return factor == 1 ? x : as_real(x) * factor;
  };
  // A C that needs no broadcasting gives the same result with it.
  in.accept("broadcast");
  Expr y = scaled(matmul(matrix(0, "transA"), matrix(1, "transB")), in.real("alpha", 1));
  const double beta = in.real("beta", 1);
  if (const Expr c = in.optional(2); c && beta != 0)
    y = y + broadcast_to(scaled(c, beta), y.shape());
  return y.astype(in[0].dtype());
}

/// Each row of x, times the matrices of the groups that it names.
Expr grouped_matmul(Call& in) {
  const Expr x = with_axes(in, 0, 2);
  const Expr w =
      in.integer("transB", 0) != 0 ? swapaxes(with_axes(in, 1, 3), 1, 2) : with_axes(in, 1, 3);
  with_axes(in, 2, 2);
  const Expr groups = from_zero(
      expect_shape(integers(in, 2), {x.shape(0), in[2].shape(1)}, "group_indices"), w.shape(0));
  // Few rows copy their matrices. Many go through every group.
  const Expr y = provably_less(element_count(groups.shape()), w.shape(0))
                     ? squeeze(matmul(expand_dims(x, {1, 2}), take(w, groups, 0)), 2)
                     : take_along_axis(swapaxes(matmul(x, w), 0, 1), expand_dims(groups, {2}), 1);
  return in.has(3) ? y + take(expect_shape(in[3], {w.shape(0), w.shape(2)}, "bias"), groups, 0) : y;
}

/// Gaussian elimination with partial pivoting, on all the matrices at once.
Expr determinant(Call& in) {
  Expr x = floats(in, 0);
  if (x.ndim() < 2 || provably_differ(x.shape(-1), x.shape(-2)))
    fail<ShapeError>("x is {}, but must end in square matrices", x);
  const Shape batch(x.shape().begin(), x.shape().end() - 2);
  const Int size = x.shape(-1).value();
  in.unroll(10 * size);
  x = x.reshape({element_count(batch), size, size});
  Expr result = ones({x.shape(0), 1, 1}, x.dtype());
  const Range all;
  for (Int left = size; left > 0; --left) {
    const Expr best = argmax(abs(x[{all, all, Range{0, 1}}]), {.axis = 1, .keepdims = true});
    const Expr row = take_along_axis(x, best, 1);
    const Expr pivot = row[{all, all, Range{0, 1}}];
    result = result * where(equal(best, 0), pivot, -pivot);
    const Expr others =
        where(equal(counting(left, 1, 3), best), x[{all, Range{0, 1}}], x)[{all, Range{1}}];
    const Expr factors = others[{all, all, Range{0, 1}}] / where(equal(pivot, 0), 1, pivot);
    x = (others - factors * row)[{all, all, Range{1}}];
  }
  return result.reshape(batch);
}

Expr einstein_sum(Call& in) {
  std::vector<Expr> operands;
  for (std::size_t i = 0; i < in.input_count(); ++i) operands.push_back(in[i]);
  return einsum(in.get<std::string>("equation"), operands);
}

}  // namespace

Operators reduction_operators() {
  return {
      {"ReduceSum", 1, "-s", reduce(sum, 13)},
      {"ReduceMean", 1, "-s", reduce(mean_in_type, 18)},
      {"ReduceMax", 1, "-s", reduce(extreme<true>, 18)},
      {"ReduceMin", 1, "-s", reduce(extreme<false>, 18)},
      {"ReduceProd", 1, "-s", reduce(prod, 18)},
      {"ReduceL1", 1, "-s", reduce(sum_of_sizes, 18)},
      {"ReduceL2", 1, "-s", reduce(length, 18)},
      {"ReduceSumSquare", 1, "-s", reduce(sum_of_squares, 18)},
      {"ReduceLogSum", 1, "-s", reduce(log_of_sum, 18)},
      {"ReduceLogSumExp", 1, "-s", reduce(log_of_exponentials, 18)},
      {"ArgMax", 1, "-", position_of(argmax)},
      {"ArgMin", 1, "-", position_of(argmin)},
      {"GlobalLpPool", 1, "-", global_lp_pool},
      {"GlobalAveragePool", 1, "-", global_pool(mean)},
      {"GlobalMaxPool", 1, "-", global_pool(max)},
      {"MatMul", 1, "w", [](Call& in) { return matmul(in[0], in[1]); }},
      {"Gemm", 6, "w", gemm},
      {"GroupedMatMul", 29, "ww-w", grouped_matmul},
      {"Det", 11, "-", determinant},
      {"Einsum", 12, "w", einstein_sum},
  };
}

}  // namespace faltung::onnx
