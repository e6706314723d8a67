// Creating arrays, and changing their shape.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/promote.h"
#include "ops/leaves.h"
#include "ops/movement.h"

namespace faltung {

Expr full(const Shape& shape, const Operand& fill_value, std::optional<DType> dtype) {
  return in_context("full", [&] {
    return broadcast_to(to_expr(fill_value, dtype.value_or(result_type({&fill_value, 1}))), shape);
  });
}

Expr zeros(const Shape& shape, DType dtype) { return full(shape, 0, dtype); }
Expr ones(const Shape& shape, DType dtype) { return full(shape, 1, dtype); }
Expr zeros_like(const Expr& x) { return zeros(x.shape(), x.dtype()); }
Expr ones_like(const Expr& x) { return ones(x.shape(), x.dtype()); }

Expr arange(const Size& stop) { return make(Iota{maximum(stop, 0)}); }

Expr arange(const Size& start, const Size& stop, Int step) {
  if (step == 0) fail("arange: the step is 0");
  return arange(-floor_divide(start - stop, step)) * step + start;
}

Expr Expr::reshape(Shape shape) const {
  if (const auto open = std::ranges::find(shape, Size(-1)); open != shape.end()) {
    Shape others = shape;
    others[open - shape.begin()] = 1;
    const Size total = element_count(this->shape());
    const Size rest = element_count(others);
    if (contains(others, Size(-1))) fail<ShapeError>("reshape: {} has more than one -1", shape);
    if (rest == 0 || provably_differ(floor_divide(total, rest) * rest, total)) {
      fail<ShapeError>("reshape: {} elements do not make the shape {} ({})", total, shape, *this);
    }
    *open = floor_divide(total, rest);
  }
  return shape == this->shape() ? *this : make(Reshape{std::move(shape)}, {*this});
}

Expr Expr::transpose(Axes axes) const {
  return in_context("transpose", [&] {
    if (axes.empty()) {
      axes = axis_range(0, ndim());
      std::ranges::reverse(axes);
    }
    if (std::ssize(axes) != ndim())
      fail<ShapeError>("{} axes are given for {}", axes.size(), *this);
    axes = normalize_axes(axes, ndim());
    return std::ranges::is_sorted(axes) ? *this : make(Transpose{axes}, {*this});
  });
}

Expr broadcast_to(const Expr& x, const Shape& shape) {
  return in_context("broadcast_to",
                    [&] { return expect_shape(stretch(x, shape), shape, "the broadcast value"); });
}

Expr expand_dims(const Expr& x, const Axes& axis) {
  return in_context("expand_dims", [&] {
    Axes added = normalize_axes(axis, x.ndim() + static_cast<int>(axis.size()));
    std::ranges::sort(added);
    Shape shape = x.shape();
    for (const int position : added) shape.insert(shape.begin() + position, 1);
    return x.reshape(shape);
  });
}

Expr squeeze(const Expr& x, const AxisSet& axis) {
  return in_context("squeeze", [&] {
    const Axes named = normalize_axes(axis.axes().value_or(Axes{}), x.ndim());
    Shape expected = x.shape();
    Shape kept;
    for (int i = 0; i < x.ndim(); ++i) {
      if (axis.axes() ? contains(named, i) : x.shape(i) == 1) {
        expected[i] = 1;
      } else {
        kept.push_back(x.shape(i));
      }
    }
    return expect_shape(x, expected, "x").reshape(kept);
  });
}

Expr moveaxis(const Expr& x, int source, int destination) {
  return in_context("moveaxis", [&] {
    const int moved = normalize_axis(source, x.ndim());
    Axes order = axis_range(0, x.ndim());
    order.erase(order.begin() + moved);
    order.insert(order.begin() + normalize_axis(destination, x.ndim()), moved);
    return x.transpose(order);
  });
}

Expr swapaxes(const Expr& x, int axis1, int axis2) {
  return in_context("swapaxes", [&] {
    Axes order = axis_range(0, x.ndim());
    std::swap(order[normalize_axis(axis1, x.ndim())], order[normalize_axis(axis2, x.ndim())]);
    return x.transpose(order);
  });
}

Expr tile(const Expr& x, const Shape& reps) {
  const std::size_t ndim = std::max(x.shape().size(), reps.size());
  const auto at = [&](const Shape& shape, std::size_t i) {
    return i + shape.size() < ndim ? Size(1) : shape[i + shape.size() - ndim];
  };
  Shape once;
  Shape repeated;
  Shape result;
  for (std::size_t i = 0; i < ndim; ++i) {
    once.insert(once.end(), {1, at(x.shape(), i)});
    repeated.insert(repeated.end(), {at(reps, i), at(x.shape(), i)});
    result.push_back(at(reps, i) * at(x.shape(), i));
  }
  return in_context("tile", [&] { return stretch(x.reshape(once), repeated).reshape(result); });
}

Expr concat(const std::vector<Expr>& parts, int axis) {
  return in_context("concat", [&] {
    if (parts.empty()) fail<ShapeError>("there is nothing to join");
    const DType dtype = result_type(parts);
    Exprs inputs;
    for (const Expr& part : parts) inputs.push_back(part.astype(dtype));
    const Concat op{normalize_axis(axis, parts[0].ndim())};
    return inputs.size() == 1 ? inputs[0] : make(op, inputs);
  });
}

Expr stack(const std::vector<Expr>& parts, int axis) {
  return in_context("stack", [&] {
    Exprs lifted;
    for (const Expr& part : parts) lifted.push_back(expand_dims(part, {axis}));
    return concat(lifted, axis);
  });
}

}  // namespace faltung
