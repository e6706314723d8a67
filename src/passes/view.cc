#include "passes/view.h"

namespace faltung {
namespace {

/// The strides under a new shape, where no element has to move for it.
std::optional<Extents> reshaped_strides(const Strided& view, const Extents& shape) {
  Extents strides(shape.size(), 0);
  std::size_t from = view.shape.size();
  Int left = 1;  // what the axes taken so far hold beyond the new axes given out so far
  Int stride = 0;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    while (left % shape[axis] != 0) {
      if (view.shape[--from] == 1) continue;
      if (left == 1) stride = view.strides[from];
      if (view.strides[from] != stride * left) return {};
      left *= view.shape[from];
    }
    strides[axis] = stride;
    stride *= shape[axis];
    left /= shape[axis];
  }
  return strides;
}

}  // namespace

std::optional<View> look_through(const Expr& x, View view) {
  Strided& access = view.access;
  if (const auto* transpose = as<Transpose>(x)) {
    access.strides = permuted(access.strides, transpose->order);
  } else if (const auto* broadcast = as<Broadcast>(x)) {
    for (const int axis : broadcast->axes) access.strides[axis] = 0;
  } else if (const auto* slice = as<Slice>(x)) {
    access.offset += dot(to_extents(slice->start), access.strides);
    for (int axis = 0; axis < x.ndim(); ++axis) access.strides[axis] *= slice->step[axis];
  } else if (as<Reshape>(x) && count(x) > 0) {
    const std::optional<Extents> strides = reshaped_strides(access, extents(x));
    if (!strides) return {};
    access.strides = *strides;
  } else {
    return {};
  }
  access.shape = extents(x);
  if (!as<Reshape>(x)) view.label = x.node().op->name();
  return view;
}

}  // namespace faltung
