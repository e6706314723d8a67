// Softmax, and the loss built on it.
#include "functions/softmax.h"

#include <faltung/array.h>
#include <faltung/elementwise.h>
#include <faltung/network.h>

#include "functions/promote.h"
#include "ops/gather.h"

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

Expr cross_entropy(const Expr& logits, const Expr& labels) {
  return in_context("cross_entropy", [&] {
    if (logits.ndim() == 0) fail<ShapeError>("the logits are a scalar");
    const int axis = logits.ndim() == 1 ? 0 : 1;
    return in_real_type(logits, [&](const Expr& z) {
      const Expr surprise = -log_softmax(z, axis);
      if (is_float(labels.dtype())) {
        const Expr weights = expect_shape(labels, z.shape(), "a float array of labels");
        // A class that is masked with -Inf and has no weight adds nothing, rather than NaN.
        const Expr masked = logical_and(equal(weights, 0), isinf(surprise));
        return sum(weights * where(masked, 0, surprise), {.axis = axis});
      }
      Shape rows = z.shape();
      rows.erase(rows.begin() + axis);
      const Expr ids = expect_shape(labels, rows, "an array of class ids").astype(DType::int64);
      // An index of -1 would mean the last class. Shifted down, it is refused at the call.
      const Expr strict = where(less(ids, 0), ids - z.shape(axis), ids);
      const Gather pick{.axis = axis, .shared = {}, .class_ids = true};
      return make(pick, {surprise, expand_dims(strict, {axis})}).reshape(rows);
    });
  });
}

}  // namespace faltung
