// What a detector's boxes need.
#include <faltung/array.h>
#include <faltung/elementwise.h>
#include <faltung/network.h>

#include <cmath>

#include "functions/promote.h"
#include "ops/ranking.h"

namespace faltung {

Expr non_max_suppression(const Expr& boxes, const Expr& scores, const SuppressionOptions& options) {
  return in_context("non_max_suppression", [&] {
    if (boxes.ndim() != 2 || provably_differ(boxes.shape(1), 4))
      fail<ShapeError>("boxes is {}, but must be (n, 4)", boxes);
    if (!(options.iou_threshold >= 0 && options.iou_threshold <= 1))
      fail("iou_threshold is {}, but must be from 0 to 1", options.iou_threshold);
    if (options.max_boxes < 0) fail("max_boxes is {}, but must not be negative", options.max_boxes);
    const Size& n = boxes.shape(0);
    Expr corners = boxes.astype(DType::float32);
    if (options.classes) {
      // Each class gets a part of the plane to itself.
      const Expr finite = where(isfinite(corners), abs(corners), 0);
      const Expr span = 2 * max(pad(finite, {{0, 1}})) + 1;
      corners =
          corners +
          expect_shape(options.classes, {n}, "classes").astype(DType::float32).reshape({n, 1}) *
              span;
    }
    const Expr kept =
        make(NonMaxSuppression{options.max_boxes},
             {corners.reshape({1, n, 4}),
              expect_shape(scores, {n}, "scores").astype(DType::float32).reshape({1, 1, n}),
              full({}, options.iou_threshold),
              full({}, options.score_threshold.value_or(std::nan("")))});
    return kept.reshape({kept.shape(2)});
  });
}

}  // namespace faltung
