#include "functions/softmax.h"

#include <faltung/array.h>
#include <faltung/elementwise.h>
#include <faltung/network.h>

#include "functions/promote.h"

namespace faltung {
namespace {

Expr apply(bool logarithm, const Expr& x, int axis) {
  return in_context(Softmax{0, logarithm}.name(), [&] {
    const Softmax op{normalize_axis(axis, x.ndim()), logarithm};
    return in_real_type(x, [&](const Expr& v) { return make(op, {v}); });
  });
}

}  // namespace

Exprs Softmax::gradient(const Expr& y, const Expr& g) const {
  const ReduceOptions along{.axis = axis, .keepdims = true};
  return {logarithm ? g - exp(y) * sum(g, along) : y * (g - sum(g * y, along))};
}

Expr Softmax::expand(Operands in) const {
  if (in[0].shape(axis) == 0) return in[0];
  const ReduceOptions along{.axis = axis, .keepdims = true};
  const Expr top = max(in[0], along);
  const Expr shifted = in[0] - top;
  const Expr weights = exp(shifted);
  if (!logarithm) return weights / sum(weights, along);
  // A maximum's weight of 1 stays out of the sum, where it would round the small ones away.
  const Expr is_top = equal(in[0], top);
  const Expr ties = sum(is_top.astype(top.dtype()), along) - 1;
  return shifted - log1p(sum(where(is_top, shifted, weights), along) + ties);
}

Expr softmax(const Expr& x, int axis) { return apply(false, x, axis); }
Expr log_softmax(const Expr& x, int axis) { return apply(true, x, axis); }

}  // namespace faltung
