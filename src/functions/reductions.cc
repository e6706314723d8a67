// Reductions and running sums.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/promote.h"
#include "functions/uint64.h"
#include "ops/annotations.h"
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
    const Reduce reduction{op, axes};
    const Expr y = op == Scalar::minimum || op == Scalar::maximum
                       ? from_ordered(make(reduction, {ordered(x)}), x.dtype())
                       : make(reduction, {x.astype(compute_type(x.dtype()))}).astype(x.dtype());
    return options.keepdims ? y : squeeze(y, axes);
  });
}

Expr widened(const Expr& x) { return x.astype(sum_type(x.dtype())); }

Expr arg_reduce(bool largest, const Expr& x, const ReduceOptions& options) {
  return in_context(ArgReduce{largest, 0}.name(), [&] {
    const Expr values = ordered(x);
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

Expr var(const Expr& x, const VarOptions& options) {
  const ReduceOptions over{options.axis, options.keepdims};
  return in_real_type(x, [&](const Expr& v) {
    const Expr squares = square(v - mean(v, {.axis = options.axis, .keepdims = true}));
    if (options.ddof == 0) return mean(squares, over);
    const Size terms = element_count(permuted(x.shape(), reduced_axes(x, over)));
    return sum(squares, over) / maximum(full({}, terms, v.dtype()) - options.ddof, 0);
  });
}

Expr norm(const Expr& x, const ReduceOptions& options) {
  in_context("norm", [&] { reduced_axes(x, options); });
  return in_real_type(x, [&](const Expr& v) {
    const Expr squares = sum(square(v), options);
    // The root never sees the 0, where its slope is infinite.
    const Expr is_zero = equal(squares, 0);
    return where(is_zero, 0, sqrt(where(is_zero, 1, squares)));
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

Expr Expr::sum() const { return faltung::sum(*this); }
Expr Expr::sum(const ReduceOptions& options) const { return faltung::sum(*this, options); }
Expr Expr::prod() const { return faltung::prod(*this); }
Expr Expr::prod(const ReduceOptions& options) const { return faltung::prod(*this, options); }
Expr Expr::mean() const { return faltung::mean(*this); }
Expr Expr::mean(const ReduceOptions& options) const { return faltung::mean(*this, options); }
Expr Expr::min() const { return faltung::min(*this); }
Expr Expr::min(const ReduceOptions& options) const { return faltung::min(*this, options); }
Expr Expr::max() const { return faltung::max(*this); }
Expr Expr::max(const ReduceOptions& options) const { return faltung::max(*this, options); }
Expr Expr::all() const { return faltung::all(*this); }
Expr Expr::all(const ReduceOptions& options) const { return faltung::all(*this, options); }
Expr Expr::any() const { return faltung::any(*this); }
Expr Expr::any(const ReduceOptions& options) const { return faltung::any(*this, options); }
Expr Expr::argmin() const { return faltung::argmin(*this); }
Expr Expr::argmin(const ReduceOptions& options) const { return faltung::argmin(*this, options); }
Expr Expr::argmax() const { return faltung::argmax(*this); }
Expr Expr::argmax(const ReduceOptions& options) const { return faltung::argmax(*this, options); }
Expr Expr::var() const { return faltung::var(*this); }
Expr Expr::var(const VarOptions& options) const { return faltung::var(*this, options); }

}  // namespace faltung
