// Reductions and the matrix product.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/promote.h"
#include "ops/annotations.h"
#include "ops/matmul.h"
#include "ops/reduce.h"

namespace faltung {
namespace {

Axes reduced_axes(const Expr& x, const ReduceOptions& options) {
  Axes axes = normalize_axes(options.axis.axes().value_or(axis_range(0, x.ndim())), x.ndim());
  std::ranges::sort(axes);
  return axes;
}

Expr reduce(Scalar op, const Expr& x, const ReduceOptions& options) {
  return in_context(Reduce{op, {}}.name(), [&] {
    const Axes axes = reduced_axes(x, options);
    if (axes.empty()) return x;
    const Expr y = make(Reduce{op, axes}, {x.astype(compute_type(x.dtype()))}).astype(x.dtype());
    return options.keepdims ? y : squeeze(y, axes);
  });
}

Expr widened(const Expr& x) { return item_size(x.dtype()) == 1 ? x.astype(DType::int64) : x; }

Expr arg_reduce(bool largest, const Expr& x, const ReduceOptions& options) {
  return in_context(ArgReduce{largest, 0}.name(), [&] {
    const Expr values = x.astype(compute_type(x.dtype()));
    if (!options.axis.axes()) {
      const Expr y = make(ArgReduce{largest, 0}, {values.reshape({-1})});
      return y.reshape(Shape(options.keepdims ? x.ndim() : 0, 1));
    }
    const Axes axes = reduced_axes(x, options);
    if (axes.size() != 1) fail<ShapeError>("it takes one axis, not {}", axes.size());
    const Expr y = make(ArgReduce{largest, axes[0]}, {values});
    return options.keepdims ? y : squeeze(y, axes);
  });
}

/// The product of two operands of at least two axes each.
Expr matrix_product(const Expr& a, const Expr& b) {
  Shape batch_a(a.shape().begin(), a.shape().end() - 2);
  const Shape batch_b(b.shape().begin(), b.shape().end() - 2);
  if (batch_b.empty() && !batch_a.empty()) {
    // One tall product, so that b is not repeated.
    batch_a.push_back(a.shape(-2));
    const Expr y = make(Matmul{}, {a.reshape({element_count(batch_a), a.shape(-1)}), b});
    batch_a.push_back(b.shape(-1));
    return y.reshape(batch_a);
  }
  const auto over_batch = [batch = broadcast_shapes(batch_a, batch_b)](const Expr& x) {
    Shape shape = batch;
    shape.insert(shape.end(), x.shape().end() - 2, x.shape().end());
    return stretch(x, shape);
  };
  return make(Matmul{}, {over_batch(a), over_batch(b)});
}

}  // namespace

Expr sum(const Expr& x, const ReduceOptions& options) {
  return reduce(Scalar::add, widened(x), options);
}

Expr prod(const Expr& x, const ReduceOptions& options) {
  return reduce(Scalar::multiply, widened(x), options);
}

Expr min(const Expr& x, const ReduceOptions& options) {
  return reduce(Scalar::minimum, x, options);
}
Expr max(const Expr& x, const ReduceOptions& options) {
  return reduce(Scalar::maximum, x, options);
}

Expr mean(const Expr& x, const ReduceOptions& options) {
  return in_context("mean", [&] {
    const Size terms = element_count(permuted(x.shape(), reduced_axes(x, options)));
    return in_real_type(x, [&](const Expr& v) { return sum(v, options) / terms; });
  });
}

Expr var(const Expr& x, const ReduceOptions& options, double ddof) {
  return in_real_type(x, [&](const Expr& v) {
    const Expr squares = square(v - mean(v, {.axis = options.axis, .keepdims = true}));
    if (ddof == 0) return mean(squares, options);
    const Size terms = element_count(permuted(x.shape(), reduced_axes(x, options)));
    return sum(squares, options) / maximum(full({}, terms, v.dtype()) - ddof, 0);
  });
}

// Counted rather than taken as a minimum and a maximum, so that an empty axis has an answer.
Expr all(const Expr& x, const ReduceOptions& options) {
  return equal(sum(logical_not(x), options), 0);
}

Expr any(const Expr& x, const ReduceOptions& options) {
  return not_equal(sum(x.astype(DType::boolean), options), 0);
}

Expr logsumexp(const Expr& x, const ReduceOptions& options) {
  return in_real_type(x, [&](const Expr& v) {
    const Expr top = max(v, {.axis = options.axis, .keepdims = true});
    const Expr shift = make(StopGradient{}, {where(isfinite(top), top, 0)});
    const Expr y = log(sum(exp(v - shift), options));
    return y + shift.reshape(y.shape());
  });
}

Expr argmin(const Expr& x, const ReduceOptions& options) { return arg_reduce(false, x, options); }
Expr argmax(const Expr& x, const ReduceOptions& options) { return arg_reduce(true, x, options); }

Expr cumsum(const Expr& x, std::optional<int> axis) {
  return in_context("cumsum", [&] {
    const Expr source = widened(axis ? x : x.reshape({-1}));
    const Expr values = source.astype(compute_type(source.dtype()));
    const Scan op{normalize_axis(axis.value_or(0), source.ndim()), false};
    return make(op, {ones_like(values), values}).astype(source.dtype());
  });
}

Expr matmul(const Expr& a, const Expr& b) {
  return in_context("matmul", [&] {
    if (a.ndim() == 0 || b.ndim() == 0) fail<ShapeError>("an operand is a scalar ({}, {})", a, b);
    const DType dtype = result_type(Exprs{a, b});
    // 8-bit types and bool wrap to the same result from int32.
    const DType compute = item_size(dtype) == 1 ? DType::int32 : compute_type(dtype);
    const Expr y = matrix_product((a.ndim() == 1 ? expand_dims(a, {0}) : a).astype(compute),
                                  (b.ndim() == 1 ? expand_dims(b, {1}) : b).astype(compute));
    Axes added;
    if (a.ndim() == 1) added.push_back(-2);
    if (b.ndim() == 1) added.push_back(-1);
    return squeeze(y, added).astype(dtype);
  });
}

}  // namespace faltung
