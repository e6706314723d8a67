#include "ops/movement.h"

#include <faltung/array.h>
#include <faltung/elementwise.h>

namespace faltung {
namespace {

/// out[index] = in[source(index)], with a flat position in `in`.
template <class Source>
void pull(const Tensor& in, Tensor& out, const Source& source) {
  with_wide(out, [&]<class T>(std::span<T> y) {
    const auto x = in.values<T>();
    Int next = 0;
    for_each_index(out.shape(), [&](const Extents& index) { y[next++] = x[source(index)]; });
  });
}

/// out[target(index)] = in[index], with a flat position in `out`.
template <class Target>
void push(const Tensor& in, Tensor& out, const Target& target) {
  with_wide(out, [&]<class T>(std::span<T> y) {
    const auto x = in.values<T>();
    Int next = 0;
    for_each_index(in.shape(), [&](const Extents& index) { y[target(index)] = x[next++]; });
  });
}

/// The flat position of start + index * step in an array of the shape `whole`.
auto stepping(const Shape& start, const Extents& step, const Extents& whole) {
  return
      [first = to_extents(start), &step, strides = compact_strides(whole)](const Extents& index) {
        Int position = 0;
        for (std::size_t i = 0; i < index.size(); ++i) {
          position += (first[i] + index[i] * step[i]) * strides[i];
        }
        return position;
      };
}

void check_inside(const Shape& start, const Extents& step, const Shape& part, const Shape& whole) {
  for (std::size_t axis = 0; axis < whole.size(); ++axis) {
    if (!provably_less(0, part[axis])) continue;
    for (const Size& position : {start[axis], start[axis] + (part[axis] - 1) * step[axis]}) {
      if (provably_negative(position) || provably_negative(whole[axis] - 1 - position)) {
        fail<ShapeError>("position {} is out of range for axis {} of size {}", position, axis,
                         whole[axis]);
      }
    }
  }
}

}  // namespace

Type Reshape::infer(Operands in) const {
  const Size before = element_count(in[0].shape());
  if (provably_differ(before, element_count(shape))) {
    fail<ShapeError>("{} elements do not make the shape {}", before, shape);
  }
  return {in[0].dtype(), shape};
}

// The two axes must have as many elements before them.
AxisMap Reshape::along(Operands in, int axis) const {
  if (element_count(in[0].shape()) != element_count(shape)) return {};
  const Size wanted = element_count({shape.begin(), shape.begin() + axis});
  Size before = 1;
  for (int i = 0; i < in[0].ndim(); before = before * in[0].shape(i++)) {
    if (before == wanted && (in[0].shape(i) == 1) == (shape[axis] == 1)) return Axes{i};
  }
  return {};
}

Exprs Reshape::gradient(const Expr& y, const Expr& g) { return {g.reshape(operand(y).shape())}; }

void Reshape::evaluate(const Node& /*node*/, Values in, Tensor& out) {
  out = in[0].reshape(out.shape());
}

Exprs Part::gradient(const Expr& y, const Expr& g) const {
  return {pad_axis(g.reshape({element_count(shape)}), 0, first, operand(y).shape(0))};
}

void Part::evaluate(const Node& /*node*/, Values in, Tensor& out) const {
  out = in[0].part(first.value(), out.shape());
}

Exprs Transpose::gradient(const Expr& /*y*/, const Expr& g) const {
  return {g.transpose(inverse(order))};
}

void Transpose::evaluate(const Node& /*node*/, Values in, Tensor& out) const {
  out = transposed(in[0], order);
}

Tensor transposed(const Tensor& value, const Axes& order) {
  Tensor out = Tensor::empty(value.dtype(), permuted(value.shape(), order));
  const Extents strides = permuted(compact_strides(value.shape()), order);
  pull(value, out, [&](const Extents& index) { return dot(index, strides); });
  return out;
}

Type Broadcast::infer(Operands in) const {
  Type type = type_of(in[0]);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (provably_differ(type.shape[axes[i]], 1)) {
      fail<ShapeError>("axis {} has size {}, not 1", axes[i], type.shape[axes[i]]);
    }
    type.shape[axes[i]] = sizes[i];
  }
  return type;
}

Broadcast Broadcast::reordered(const Axes& order) const {
  Broadcast result;
  for (int i = 0; i < std::ssize(order); ++i) {
    const auto found = std::ranges::find(axes, order[i]);
    if (found == axes.end()) continue;
    result.axes.push_back(i);
    result.sizes.push_back(sizes[found - axes.begin()]);
  }
  return result;
}

Exprs Broadcast::gradient(const Expr& /*y*/, const Expr& g) const {
  return {sum(g, {.axis = axes, .keepdims = true})};
}

void Broadcast::evaluate(const Node& /*node*/, Values in, Tensor& out) const {
  Extents strides = compact_strides(in[0].shape());
  for (const int axis : axes) strides[axis] = 0;
  pull(in[0], out, [&](const Extents& index) { return dot(index, strides); });
}

Type Slice::infer(Operands in) const {
  check_inside(start, step, shape, in[0].shape());
  return {in[0].dtype(), shape};
}

AxisMap Slice::along(Operands in, int axis) const {
  const bool whole = start[axis] == 0 && step[axis] == 1 && shape[axis] == in[0].shape(axis);
  return whole ? first_operand(in, axis) : AxisMap();
}

Exprs Slice::gradient(const Expr& y, const Expr& g) const {
  return {make(Pad{start, step, operand(y).shape()}, {g, zeros({}, g.dtype())})};
}

void Slice::evaluate(const Node& /*node*/, Values in, Tensor& out) const {
  pull(in[0], out, stepping(start, step, in[0].shape()));
}

Type Pad::infer(Operands in) const {
  if (in[1].ndim() != 0) fail<ShapeError>("the value to pad with must be a scalar");
  check_inside(start, step, in[0].shape(), shape);
  return {in[0].dtype(), shape};
}

Exprs Pad::gradient(const Expr& y, const Expr& g) const {
  const Shape& inner = operand(y).shape();
  const Expr inside = with_inputs(y, {ones(inner, DType::boolean), zeros({}, DType::boolean)});
  return {make(Slice{start, step, inner}, {g}), sum(where(inside, 0, g))};
}

void Pad::evaluate(const Node& /*node*/, Values in, Tensor& out) const {
  pull(in[1], out, [](const Extents& /*index*/) { return 0; });
  push(in[0], out, stepping(start, step, out.shape()));
}

Type Concat::infer(Operands in) const {
  Type type = type_of(in[0]);
  for (const Expr& x : in.subspan(1)) {
    if (x.ndim() != in[0].ndim())
      fail<ShapeError>("ranks {} and {} differ", in[0].ndim(), x.ndim());
    for (int i = 0; i < x.ndim(); ++i) {
      Size& size = type.shape[i];
      if (i != axis && provably_differ(size, x.shape(i))) {
        fail<ShapeError>("sizes {} and {} on axis {} do not match", size, x.shape(i), i);
      }
      size = i == axis ? size + x.shape(i) : better_known(size, x.shape(i));
    }
  }
  return type;
}

Exprs Concat::gradient(const Expr& y, const Expr& g) const {
  Exprs parts;
  Size start = 0;
  for (const Expr& x : y.node().inputs) {
    parts.push_back(slice_axis(g, axis, start, x.shape(axis)));
    start = start + x.shape(axis);
  }
  return parts;
}

void Concat::evaluate(const Node& /*node*/, Values in, Tensor& out) const {
  const Extents strides = compact_strides(out.shape());
  Int start = 0;
  for (const Tensor& x : in) {
    push(x, out, [&](const Extents& index) { return dot(index, strides) + start * strides[axis]; });
    start += x.shape()[axis];
  }
}

bool Strided::has_strides(const Extents& others) const {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != others[axis]) return false;
  }
  return true;
}

Strided Strided::matrices(bool transposed) const {
  Strided view = *this;
  if (transposed) {
    std::swap(view.shape.back(), view.shape.end()[-2]);
    std::swap(view.strides.back(), view.strides.end()[-2]);
  }
  return view;
}

void Strided::evaluate(const Node& /*node*/, Values in, Tensor& out) const {
  pull(in[0], out, [&](const Extents& index) { return offset + dot(index, strides); });
}

Expr slice_axis(const Expr& x, int axis, const Size& start, const Size& size, Int step) {
  Slice op{Shape(x.ndim(), 0), Extents(x.ndim(), 1), x.shape()};
  op.start[axis] = start;
  op.step[axis] = step;
  op.shape[axis] = size;
  return make(std::move(op), {x});
}

Expr pad_axis(const Expr& x, int axis, const Size& start, const Size& size) {
  Pad op{Shape(x.ndim(), 0), Extents(x.ndim(), 1), x.shape()};
  op.start[axis] = start;
  op.shape[axis] = size;
  return make(std::move(op), {x, zeros({}, x.dtype())});
}

}  // namespace faltung
