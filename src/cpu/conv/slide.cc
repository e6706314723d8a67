#include "cpu/conv/slide.h"

namespace faltung::cpu {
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

Slide Slide::of(const Grid& in, const Grid& out, const Shape& kernel, const Window& window) {
  return {in,
          out,
          spatial_dims(to_extents(kernel), 1),
          spatial_dims(window.stride, 1),
          spatial_dims(window.dilation, 1),
          spatial_dims(to_extents(window.before), 0)};
}

Slide Slide::of(const Pool& op, const Shape& x, const Shape& y) {
  return of(Grid::of(Activation::of(x, op.layouts.x), op.layouts.x),
            Grid::of(Activation::of(y, op.layouts.y), op.layouts.y), to_shape(op.kernel),
            op.window);
}

Grid Slide::spanned() const {
  Grid part = in;
  for (int axis = 0; axis <= kWidth; ++axis) {
    const Int first = std::clamp<Int>(-before[axis], 0, in.size[axis]);
    const Int end = (out.size[axis] - 1) * stride[axis] + span(axis) - before[axis];
    part.size[axis] = std::clamp(end, first, in.size[axis]) - first;
    part.offset += first * in.stride[axis];
  }
  return part;
}

bool Slide::reads_padding() const {
  for (int axis = 0; axis <= kWidth; ++axis) {
    if (before[axis] > 0 ||
        (out.size[axis] - 1) * stride[axis] + span(axis) - before[axis] > in.size[axis])
      return true;
  }
  return false;
}

Slide Slide::box(const Dims& origin, const Dims& size) const {
  Slide part = *this;
  part.out.offset = out.at(origin);
  part.out.size = size;
  for (int axis = 0; axis <= kWidth; ++axis) part.before[axis] -= origin[axis] * stride[axis];
  return part;
}

Slide Slide::flattened() const {
  constexpr Dims kOnes{1, 1, 1, 1};
  if (kernel != kOnes || stride != kOnes || before != Dims{} || in.size != out.size) return *this;
  Slide flat = *this;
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

Filter Filter::of(const Slide& slide, Int groups, bool flip) {
  const Int inputs = slide.in.channels / groups;
  const Int outputs = slide.out.channels / groups;
  const Int taps = slide.taps();
  return {.groups = groups,
          .inputs = inputs,
          .outputs = outputs,
          .offset = flip ? taps - 1 : 0,
          .tap_stride = strides_of(slide.kernel, flip ? -1 : 1),
          .group_stride = outputs * inputs * taps,
          .input_stride = taps,
          .output_stride = inputs * taps};
}

DenseConv DenseConv::forward(const Conv& op, Operands operands) {
  const ConvSizes sizes = op.sizes(operands);
  const Slide slide = Slide::of(Grid::of(sizes.x, op.layouts.x), Grid::of(sizes.y, op.layouts.y),
                                sizes.kernel, op.window);
  return {slide, Filter::of(slide, op.groups.value(), op.flip)};
}

DenseConv side_by_side(DenseConv depthwise) {
  Filter& f = depthwise.filter;
  f.outputs = std::exchange(f.groups, 1);
  f.output_stride = f.group_stride;
  return depthwise;
}

std::vector<Phase> input_grad_phases(const DenseConv& forward) {
  const Slide& f = forward.slide;
  DenseConv reversed = forward;
  std::swap(reversed.slide.in, reversed.slide.out);
  std::swap(reversed.filter.inputs, reversed.filter.outputs);
  std::swap(reversed.filter.input_stride, reversed.filter.output_stride);
  Dims phases{};
  for (int axis = 0; axis <= kWidth; ++axis)
    phases[axis] = std::min(f.stride[axis], f.in.size[axis]);

  std::vector<Phase> result;
  for_each_point(phases, [&](const Dims& phase) {
    auto [slide, filter] = reversed;
    slide.out.offset = f.in.at(phase);
    for (int axis = 0; axis <= kWidth; ++axis) {
      // Tap t reaches position phase + j * s of dx from position j + (phase + before - t * d) / s
      // of dy, if that is whole. Those taps are evenly spaced, and we take the last one first.
      const Int s = f.stride[axis];
      const Int d = f.dilation[axis];
      const Int spacing = s / std::gcd(s, d);
      const auto reach = [&](Int t) { return phase[axis] + f.before[axis] - t * d; };
      Int last = f.kernel[axis] - 1;
      while (last >= 0 && reach(last) % s != 0) --last;
      slide.kernel[axis] = last < 0 ? 0 : last / spacing + 1;
      slide.stride[axis] = 1;
      slide.dilation[axis] = d / std::gcd(s, d);
      slide.before[axis] = -reach(last) / s;
      slide.out.size[axis] = ceil_div(f.in.size[axis] - phase[axis], s);
      slide.out.stride[axis] *= s;
      filter.offset += last * filter.tap_stride[axis];
      filter.tap_stride[axis] *= -spacing;
    }
    if (phase[kWidth] > 0 && f.in.channels == 1 && f.in.stride[kWidth] == 1 &&
        f.dilation[kWidth] == 1) {
      DenseConv& run = result.back().conv;
      if (run.slide.kernel == slide.kernel && run.slide.before == slide.before &&
          run.slide.out.size == slide.out.size) {
        run.slide.out.channels = ++run.filter.outputs;
        run.slide.out.channel_stride = 1;
        run.filter.output_stride = forward.filter.tap_stride[kWidth];
        return;
      }
    }
    result.push_back({{slide, filter}, phase});
  });
  return result;
}

std::vector<DenseConv> dilation_phases(const DenseConv& dilated) {
  const Slide& f = dilated.slide;
  std::vector<DenseConv> result;
  const Dims phases{1, 1, std::min(f.dilation[2], f.out.size[2]),
                    std::min(f.dilation[3], f.out.size[3])};
  for_each_point(phases, [&](const Dims& phase) {
    Slide& slide = result.emplace_back(dilated).slide;
    for (const int axis : {kHeight, kWidth}) {
      const Int d = std::exchange(slide.dilation[axis], 1);
      const auto every_dth = [&](Grid& grid, Int first) {
        grid.offset += first * grid.stride[axis];
        grid.size[axis] = ceil_div(grid.size[axis] - first, d);
        grid.stride[axis] *= d;
      };
      slide.before[axis] = -floor_div(phase[axis] - f.before[axis], d);
      every_dth(slide.in, phase[axis] - f.before[axis] + slide.before[axis] * d);
      every_dth(slide.out, phase[axis]);
    }
  });
  return result;
}

}  // namespace faltung::cpu
