#include <faltung/array.h>
#include <faltung/elementwise.h>
#include <faltung/network.h>

#include "functions/promote.h"
#include "functions/uint64.h"
#include "ops/gather.h"

namespace faltung {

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
      const Expr ids = saturated_int64(expect_shape(labels, rows, "an array of class ids"));
      // An index of -1 would mean the last class. Shifted down, it is refused at the call.
      const Expr strict = where(less(ids, 0), ids - z.shape(axis), ids);
      const Gather pick{.axis = axis, .shared = {}, .class_ids = true};
      return make(pick, {surprise, expand_dims(strict, {axis})}).reshape(rows);
    });
  });
}

}  // namespace faltung
