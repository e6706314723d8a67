// Choosing elements by their values, as a detector's last steps do.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include <bit>
#include <cmath>

#include "onnx/operators.h"
#include "onnx/operators/inputs.h"
#include "ops/ranking.h"

namespace faltung::onnx {
namespace {

Outputs largest_elements(Call& in) {
  const Expr x = in[0];
  TopKOptions options{to_axis(in.integer("axis", -1), x.ndim())};
  options.largest = in.flag("largest", true);
  in.accept("sorted");
  const TopK top = top_k(x, in.opset() < 10 ? in.get<Int>("k") : one_size(in, 1), options);
  return {top.values, top.indices};
}

/// The flat positions of the true elements. Their number is data, so the model is cut here.
Expr true_positions(Call& in, const Expr& mask) {
  const Int count = in.evaluate(sum(mask)).values<Int>()[0];
  return top_k(mask.reshape({element_count(mask.shape())}), count).indices;
}

Expr non_zero(Call& in) {
  const Expr flat = true_positions(in, in[0].astype(DType::boolean));
  if (in[0].ndim() == 0) return zeros({0, flat.shape(0)}, DType::int64);
  return stack(unravel(flat, in[0].shape()));
}

Expr compress(Call& in) {
  const std::optional<Int> given = in.find<Int>("axis");
  const Expr x = given ? in[0] : in[0].reshape({element_count(in[0].shape())});
  const int axis = to_axis(given.value_or(0), x.ndim());
  return take(x, true_positions(in, with_axes(in, 1, 1).astype(DType::boolean)), axis);
}

/// Integers in the order of the values, with every NaN equal and last.
Tensor sort_keys(const Tensor& values) {
  Tensor keys = values.astype(is_float(values.dtype()) ? DType::float64 : DType::int64);
  Tensor result = Tensor::empty(DType::int64, keys.shape());
  const std::span<Int> to = result.mutable_values<Int>();
  if (is_float(values.dtype())) {
    std::ranges::transform(keys.values<double>(), to.begin(), [](double x) {
      const auto size = std::bit_cast<Int>(std::abs(x));
      return std::isnan(x) ? INT64_MAX : (x < 0 ? -size : size);
    });
  } else {
    const Int top = values.dtype() == DType::uint64 ? INT64_MIN : 0;
    std::ranges::transform(keys.values<Int>(), to.begin(), [top](Int x) { return x ^ top; });
  }
  return result;
}

/// All its sizes are data, so the host does the sorting.
Outputs unique(Call& in) {
  const std::optional<Int> given = in.find<Int>("axis");
  const Expr x = given ? in[0] : in[0].reshape({element_count(in[0].shape())});
  const int axis = to_axis(given.value_or(0), x.ndim());
  const Tensor keys = sort_keys(in.evaluate(moveaxis(x, axis, 0)));
  const Int count = keys.shape()[0];
  const auto slice = [&](Int i) {
    return keys.values<Int>().subspan(i * (keys.size() / count), keys.size() / count);
  };
  const auto before = [&](Int i, Int j) {
    return std::ranges::lexicographical_compare(slice(i), slice(j));
  };
  // From the first position of each distinct slice to all its positions.
  std::map<Int, Extents, decltype(before)> found(before);
  for (Int i = 0; i < count; ++i) found[i].push_back(i);
  Extents firsts;
  for (const auto& [first, all] : found) firsts.push_back(first);
  if (!in.flag("sorted", true)) std::ranges::sort(firsts);
  Extents inverse(count);
  Extents counts;
  for (const Int first : firsts) {
    for (const Int i : found.at(first)) inverse[i] = std::ssize(counts);
    counts.push_back(std::ssize(found.at(first)));
  }
  return {take(x, vector_of(firsts), axis), vector_of(firsts), vector_of(inverse),
          vector_of(counts)};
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
      {"Compress", 9, "os", compress},
      {"Unique", 11, "-", unique},
      {"NonZero", 9, "-", non_zero},
      {"NonMaxSuppression", 10, "--s", non_max_suppression},
  };
}

}  // namespace faltung::onnx
