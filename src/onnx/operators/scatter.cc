// Reading and writing at indices that are data.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/promote.h"
#include "onnx/operators.h"
#include "onnx/operators/inputs.h"

namespace faltung::onnx {
namespace {

Shape part(const Shape& shape, Int first, Int end) {
  return {shape.begin() + first, shape.begin() + end};
}

Shape joined(Shape a, const Shape& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

/// Off the axis, the indices may cover less than x. Gives the sizes of the corner that they do.
Shape covered(const Expr& x, const Expr& indices, int axis) {
  Shape shape = indices.shape();
  bool fits = indices.ndim() == x.ndim();
  for (int i = 0; fits && i < x.ndim(); ++i) {
    if (i == axis) shape[i] = x.shape(i);
    fits = !provably_negative(x.shape(i) - shape[i]);
  }
  if (!fits) fail<ShapeError>("the indices, {}, do not fit into {}", indices, x);
  return shape;
}

Expr corner(const Expr& x, const Shape& shape) {
  std::vector<Index> ranges;
  for (int i = 0; i < x.ndim(); ++i) {
    ranges.emplace_back(shape[i] == x.shape(i) ? Range{} : Range{0, shape[i]});
  }
  return shape == x.shape() ? x : expect_shape(x[ranges], shape, "the indexed part of the data");
}

Expr gather_elements(Call& in) {
  const Expr x = in[0];
  const int axis = to_axis(in.integer("axis", 0), x.ndim());
  return take_along_axis(corner(x, covered(x, in[1], axis)), integers(in, 1), axis);
}

/// put_along_axis, with the node's reduction.
Expr put(Call& in, const Expr& x, const Expr& indices, const Expr& updates, int axis) {
  if (updates.dtype() != x.dtype()) {
    fail<ModelError>("the data and the updates, {} and {}, must have one type", in[0], in[2]);
  }
  std::vector<std::string> names = {"none", "add", "mul", "min", "max", "mean"};
  names.resize(in.opset() < 16 ? 1 : (in.opset() < 18 ? 3 : (in.opset() < 29 ? 5 : 6)));
  const std::string name = in.choice("reduction", names);
  if (name != "mean") {
    const auto mode = static_cast<PutMode>(std::ranges::find(names, name) - names.begin());
    return put_along_axis(x, indices, updates, axis, {mode});
  }
  const DType wide = is_float(x.dtype())          ? compute_type(x.dtype())
                     : x.dtype() == DType::uint64 ? DType::uint64
                                                  : DType::int64;
  const Expr total =
      put_along_axis(x.astype(wide), indices, updates.astype(wide), axis, {PutMode::add});
  const Expr count = put_along_axis(ones(x.shape(), wide), indices, 1, axis, {PutMode::add});
  return (is_float(wide) ? total / count : floor_divide(total, count)).astype(x.dtype());
}

Expr scatter_elements(Call& in) {
  const Expr x = in[0];
  const Expr indices = integers(in, 1);
  const int axis = to_axis(in.integer("axis", 0), x.ndim());
  const Shape shape = covered(x, indices, axis);
  Expr y =
      put(in, corner(x, shape), indices, expect_shape(in[2], indices.shape(), "updates"), axis);
  if (shape == x.shape()) return y;
  std::vector<std::pair<Size, Size>> rest;
  for (int i = 0; i < x.ndim(); ++i) rest.emplace_back(0, x.shape(i) - shape[i]);
  return where(pad(ones(shape, DType::boolean), rest), pad(y, rest), x);
}

/// The ND operators' data as (batch..., rows, row), and the row that each tuple of indices names.
struct Rows {
  Expr data;
  Expr indices;  ///< (batch..., tuples, 1)
  Shape picked;  ///< the shape of what the tuples name, as the user sees it

  Rows(const Expr& x, const Expr& tuples, Int batch_axes) {
    if (batch_axes < 0 || batch_axes >= std::min(x.ndim(), tuples.ndim())) {
      fail<ShapeError>("{} and the indices, {}, need more than {} axes", x, tuples, batch_axes);
    }
    const Int depth = tuples.shape(-1).value();
    if (depth > x.ndim() - batch_axes) {
      fail<ShapeError>("the indices, {}, name more axes than {} has", tuples, x);
    }
    const Shape batch = part(x.shape(), 0, batch_axes);
    const Shape indexed = part(x.shape(), batch_axes, batch_axes + depth);
    const Shape row = part(x.shape(), batch_axes + depth, x.ndim());
    const Shape many = joined(batch, part(tuples.shape(), batch_axes, tuples.ndim() - 1));
    const Expr checked = expect_shape(tuples, joined(many, {depth}), "the indices");
    Expr flat = zeros(many, DType::int64);
    for (Int i = 0; i < depth; ++i) {
      // Taking from a range counts negative indices from the end, and refuses those out of range.
      flat = flat * indexed[i] + take(arange(indexed[i]), checked[{Ellipsis{}, i}]);
    }
    data = x.reshape(joined(batch, {element_count(indexed), element_count(row)}));
    indices = flat.reshape(joined(batch, {element_count(part(many, batch_axes, flat.ndim())), 1}));
    picked = joined(many, row);
  }
};

Expr gather_nd(Call& in) {
  const Rows rows(in[0], integers(in, 1), in.opset() < 12 ? 0 : in.integer("batch_dims", 0));
  return take_along_axis(rows.data, rows.indices, -2).reshape(rows.picked);
}

Expr scatter_nd(Call& in) {
  const Rows rows(in[0], integers(in, 1), 0);
  const Expr updates = expect_shape(in[2], rows.picked, "updates")
                           .reshape({rows.indices.shape(0), rows.data.shape(1)});
  return put(in, rows.data, rows.indices, updates, 0).reshape(in[0].shape());
}

/// Writes a run of steps into each sample's cache.
Expr tensor_scatter(Call& in) {
  const Expr cache = in[0];
  const int axis = to_axis(in.integer("axis", -2), cache.ndim());
  if (axis == 0) fail<ModelError>("axis is 0, which is that of the batch");
  Shape shape = cache.shape();
  shape[axis] = with_axes(in, 1, cache.ndim()).shape(axis);
  Expr places = counting(shape[axis], axis, cache.ndim());
  if (in.has(2))
    places = places + take(expect_shape(integers(in, 2), {shape[0]}, "write_indices"),
                           counting(shape[0], 0, cache.ndim()));
  const bool wraps = in.choice("mode", {"linear", "circular"}) == "circular";
  places = wraps ? remainder(places, cache.shape(axis)) : from_zero(places, cache.shape(axis));
  return put_along_axis(cache, places, expect_shape(in[1], shape, "update"), axis);
}

Expr one_hot(Call& in) {
  const Expr values = expect_shape(in[2], {2}, "values");
  const Size depth = is_float(in[1].dtype())
                         ? in.evaluate(one_element(in, 1)).astype(DType::int64).values<Int>()[0]
                         : one_size(in, 1);
  if (provably_negative(depth)) fail<ModelError>("the depth is {}", depth);
  const int axis = to_axis(in.integer("axis", -1), in[0].ndim() + 1);
  Expr indices = expand_dims(in[0].astype(DType::int64), {axis});
  if (in.opset() >= 11) indices = where(less(indices, 0), indices + depth, indices);
  Shape line(indices.ndim(), 1);
  line[axis] = depth;
  return where(equal(indices, arange(depth).reshape(line)), values[{1}], values[{0}]);
}

}  // namespace

Operators scatter_operators() {
  return {
      {"GatherElements", 11, "os", gather_elements},
      {"GatherND", 11, "os", gather_nd},
      {"ScatterElements", 11, "-s-", scatter_elements},
      {"ScatterND", 11, "-s-", scatter_nd},
      {"Scatter", 9, "-s-", scatter_elements},
      {"TensorScatter", 24, "--s", tensor_scatter},
      {"com.microsoft.GatherND", 1, "os", gather_nd},
      {"OneHot", 9, "-s", one_hot},
  };
}

}  // namespace faltung::onnx
