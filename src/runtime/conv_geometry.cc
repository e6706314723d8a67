#include "runtime/conv_geometry.h"

namespace faltung {
namespace {

/// The values on the last axes, and `rest` on the others.
Dims spatial_dims(const Extents& values, Int rest) {
  Dims dims{rest, rest, rest, rest};
  std::copy_backward(values.begin(), values.end(), dims.end());
  return dims;
}

Dims strides_of(const Dims& size, Int innermost) {
  Dims stride{};
  for (int axis = kWidth; axis >= 0; innermost *= size[axis--]) stride[axis] = innermost;
  return stride;
}

}  // namespace

Grid Grid::compact(const Dims& size, Int channels) {
  return {size, strides_of(size, channels), channels, 1};
}

bool Grid::is_compact() const {
  const Dims wanted = strides_of(size, channels);
  for (int axis = 0; axis <= kWidth; ++axis) {
    if (size[axis] > 1 && stride[axis] != wanted[axis]) return false;
  }
  return channels_adjacent() && offset == 0;
}

void Grid::set_pitch(Int pitch) {
  if (pitch > 0) stride = strides_of(size, pitch);
}

Grid Grid::of(const Activation& sizes, Channels layout) {
  Dims size = spatial_dims(to_extents(sizes.spatial), 1);
  size[0] = sizes.batch.value();
  const Int channels = sizes.channels.value();
  if (layout == Channels::last) return compact(size, channels);
  Dims stride = strides_of(size, 1);
  const Int plane = stride[0];
  stride[0] *= channels;
  return {size, stride, channels, plane};
}

ConvGeometry ConvGeometry::of(const Grid& in, const Grid& out, const Shape& kernel,
                              const Window& window) {
  return {in,
          out,
          spatial_dims(to_extents(kernel), 1),
          spatial_dims(window.stride, 1),
          spatial_dims(window.dilation, 1),
          spatial_dims(to_extents(window.before), 0)};
}

ConvGeometry ConvGeometry::of(const Pool& op, const Shape& x, const Shape& y) {
  return of(Grid::of(Activation::of(x, op.layouts.x), op.layouts.x),
            Grid::of(Activation::of(y, op.layouts.y), op.layouts.y), to_shape(op.kernel),
            op.window);
}

Grid ConvGeometry::spanned() const {
  Grid part = in;
  for (int axis = 0; axis <= kWidth; ++axis) {
    const Int first = std::clamp<Int>(-before[axis], 0, in.size[axis]);
    const Int end = (out.size[axis] - 1) * stride[axis] + span(axis) - before[axis];
    part.size[axis] = std::clamp(end, first, in.size[axis]) - first;
    part.offset += first * in.stride[axis];
  }
  return part;
}

bool ConvGeometry::reads_padding() const {
  for (int axis = 0; axis <= kWidth; ++axis) {
    if (before[axis] > 0 ||
        (out.size[axis] - 1) * stride[axis] + span(axis) - before[axis] > in.size[axis])
      return true;
  }
  return false;
}

ConvGeometry ConvGeometry::output_tile(const Dims& origin, const Dims& size) const {
  ConvGeometry part = *this;
  part.out.offset = out.at(origin);
  part.out.size = size;
  for (int axis = 0; axis <= kWidth; ++axis) part.before[axis] -= origin[axis] * stride[axis];
  return part;
}

ConvGeometry ConvGeometry::flattened() const {
  constexpr Dims kOnes{1, 1, 1, 1};
  if (kernel != kOnes || stride != kOnes || before != Dims{} || in.size != out.size) return *this;
  ConvGeometry flat = *this;
  for (int axis = kWidth - 1; axis >= 0; --axis) {
    const auto follows = [&](const Grid& grid) {
      return grid.stride[axis] == grid.stride[kWidth] * grid.size[kWidth];
    };
    if (!follows(flat.in) || !follows(flat.out)) break;
    for (Grid* grid : {&flat.in, &flat.out})
      grid->size[kWidth] *= std::exchange(grid->size[axis], 1);
  }
  return flat;
}

Filter Filter::of(const ConvGeometry& geometry, Int groups, bool flip) {
  const Int inputs = geometry.in.channels / groups;
  const Int outputs = geometry.out.channels / groups;
  const Int taps = geometry.taps();
  return {.groups = groups,
          .inputs = inputs,
          .outputs = outputs,
          .offset = flip ? taps - 1 : 0,
          .tap_stride = strides_of(geometry.kernel, flip ? -1 : 1),
          .group_stride = outputs * inputs * taps,
          .input_stride = taps,
          .output_stride = inputs * taps};
}

DenseConv DenseConv::forward(const Conv& op, Operands operands) {
  const ConvSizes sizes = op.sizes(operands);
  const ConvGeometry geometry = ConvGeometry::of(
      Grid::of(sizes.x, op.layouts.x), Grid::of(sizes.y, op.layouts.y), sizes.kernel, op.window);
  return {geometry, Filter::of(geometry, op.groups.value(), op.flip)};
}

DenseConv DenseConv::transposed() const {
  DenseConv result = *this;
  std::swap(result.geometry.in, result.geometry.out);
  std::swap(result.filter.inputs, result.filter.outputs);
  std::swap(result.filter.input_stride, result.filter.output_stride);
  return result;
}

}  // namespace faltung
