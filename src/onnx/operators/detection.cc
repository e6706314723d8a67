// Choosing elements by their values, as a detector's last steps do.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "onnx/operators.h"
#include "onnx/operators/inputs.h"
#include "ops/ranking.h"

namespace faltung::onnx {
namespace {

Outputs largest_elements(Call& in) {
  const Expr x = in[0];
  TopKOptions options{to_axis(in.integer("axis", -1), x.ndim())};
  if (in.opset() >= 11) {
    options.largest = in.flag("largest", true);
    in.accept("sorted");
  }
  const TopK top = top_k(x, in.opset() < 10 ? in.get<Int>("k") : one_size(in, 1), options);
  return {top.values, top.indices};
}

/// The flat positions of the true elements. Their number is data, so the model is cut here.
Expr true_positions(Call& in, const Expr& mask) {
  const Int count = in.evaluate(sum(mask)).values<Int>()[0];
  return top_k(mask.reshape({element_count(mask.shape())}), count).indices;
}

/// Each axis's index for flat positions in an array of this shape.
Exprs unravel(Expr flat, const Shape& shape) {
  Exprs indices(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    indices[axis] = axis == 0 ? flat : remainder(flat, shape[axis]);
    flat = floor_divide(flat, shape[axis]);
  }
  return indices;
}

Expr non_zero(Call& in) {
  const Expr flat = true_positions(in, in[0].astype(DType::boolean));
  if (in[0].ndim() == 0) return zeros({0, flat.shape(0)}, DType::int64);
  return stack(unravel(flat, in[0].shape()));
}

Expr non_max_suppression(Call& in) {
  const auto threshold = [&](std::size_t i, double otherwise) {
    return is_given(in, i) ? one_element(in, i).astype(DType::float32) : full({}, otherwise);
  };
  const Expr boxes = floats(in, 0).astype(DType::float32);
  if (boxes.ndim() != 3 || provably_differ(boxes.shape(2), 4)) {
    fail<ShapeError>("boxes is {}, but must be (N, boxes, 4)", boxes);
  }
  Exprs pair = split(boxes, 2, 2);
  if (in.flag("center_point_box")) pair = {pair[0] - pair[1] / 2, pair[0] + pair[1] / 2};
  const Expr corners = concat({minimum(pair[0], pair[1]), maximum(pair[0], pair[1])}, 2);
  const NonMaxSuppression op{is_given(in, 2) ? std::max<Int>(one_size(in, 2).value(), 0) : 0};
  const Expr kept = make(op, {corners, floats(in, 1).astype(DType::float32), threshold(3, 0),
                              threshold(4, std::nan(""))});
  const Expr flat = true_positions(in, greater_equal(kept, 0));
  Exprs columns = unravel(flat, kept.shape());
  columns[2] = take(kept.reshape({element_count(kept.shape())}), flat, 0);
  return stack(columns, 1);
}

}  // namespace

Operators detection_operators() {
  return {
      {"TopK", 1, "-s", largest_elements},
      {"NonZero", 9, "-", non_zero},
      {"NonMaxSuppression", 10, "--s", non_max_suppression},
  };
}

}  // namespace faltung::onnx
