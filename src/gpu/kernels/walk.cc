#include "gpu/kernels/walk.h"

namespace faltung::gpu {

Walk Walk::merged() const {
  Axes kept;
  Extents sizes;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1) continue;
    const auto continues = [&](const Extents& s) {
      return s[kept.back()] == s[axis] * shape[axis];
    };
    if (!kept.empty() && std::ranges::all_of(strides, continues)) {
      kept.back() = axis;
      sizes.back() *= shape[axis];
    } else {
      kept.push_back(axis);
      sizes.push_back(shape[axis]);
    }
  }
  return {sizes, along(kept).strides};
}

Walk Walk::along(const Axes& axes) const {
  Walk result{permuted(shape, axes), {}};
  for (const Extents& each : strides) result.strides.push_back(permuted(each, axes));
  return result;
}

std::string Walk::locate(Source& k, const std::string& position, Offsets& offsets) const {
  std::string code;
  std::string rest = position;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    const std::string name = text("{}{}", position, axis);
    if (axis > 0) k.size(name + "_size", shape[axis]);
    code +=
        text("const Index {} = {};\n", name, axis > 0 ? text("{} % {}_size", rest, name) : rest);
    rest += text(" / {}_size", name);
  }
  offsets.resize(strides.size(), "0");
  for (std::size_t i = 0; i < strides.size(); ++i) {
    // Arrays that lie alike share their arguments.
    const std::size_t first = std::ranges::find(strides, strides[i]) - strides.begin();
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const Int stride = strides[i][axis];
      if (stride == 0) continue;
      const std::string name = text("{}{}_step{}", position, axis, first);
      if (first == i) k.size(name, stride, 1);
      offsets[i] += text(" + {}{} * {}", position, axis, name);
    }
  }
  return code;
}

void for_each_position(Source& k, const Walk& walk,
                       const std::function<void(const Offsets&)>& body) {
  const Walk all = walk.merged();
  const int ndim = static_cast<int>(all.shape.size());
  Axes outer = axis_range(0, ndim - 1);
  // In a transposition, rows follow the axis along which the other array is contiguous.
  const auto crosses = [&](int axis) {
    return std::ranges::any_of(all.strides,
                               [&](const Extents& s) { return s[axis] == 1 && s.back() > 1; });
  };
  const auto crossing = std::ranges::find_if(outer, crosses);
  const bool transposes = crossing != outer.end();
  if (transposes) std::rotate(crossing, crossing + 1, outer.end());

  const Walk rows = all.along(outer);
  const Walk columns = all.along(axis_range(std::max(ndim - 1, 0), ndim));
  Offsets offsets;
  k.per_row(rows.locate(k, "row", offsets));
  k.add(columns.locate(k, "column", offsets));
  body(offsets);
  k.for_each(product(columns.shape), product(rows.shape),
             transposes ? Dispatch::Tiling::square : Dispatch::Tiling::wide);
}

}  // namespace faltung::gpu
