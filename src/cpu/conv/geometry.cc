#include "cpu/conv/geometry.h"

namespace faltung::cpu {

Int spanned_pixels(const ConvGeometry& geometry, const Dims& size) {
  Int pixels = 1;
  for (int axis = 0; axis <= kWidth; ++axis) {
    pixels *= std::min(geometry.in.size[axis],
                       (size[axis] - 1) * geometry.stride[axis] + geometry.span(axis));
  }
  return pixels;
}

void read_copy(ConvGeometry& output_tile, Int channels) {
  output_tile.in = Grid::compact(output_tile.spanned().size, channels);
  for (Int& before : output_tile.before) before = std::max<Int>(before, 0);
}

DenseConv side_by_side(DenseConv depthwise) {
  Filter& f = depthwise.filter;
  f.outputs = std::exchange(f.groups, 1);
  f.output_stride = f.group_stride;
  return depthwise;
}

std::vector<Phase> input_grad_phases(const DenseConv& forward, bool joins_phases) {
  const ConvGeometry& f = forward.geometry;
  const DenseConv reversed = forward.transposed();
  Dims phases{};
  for (int axis = 0; axis <= kWidth; ++axis)
    phases[axis] = std::min(f.stride[axis], f.in.size[axis]);

  std::vector<Phase> result;
  for_each_point(phases, [&](const Dims& phase) {
    auto [geometry, filter] = reversed;
    geometry.out.offset = f.in.at(phase);
    for (int axis = 0; axis <= kWidth; ++axis) {
      // Tap t reaches position phase + j * s of dx from position j + (phase + before - t * d) / s
      // of dy, if that is whole. Those taps are evenly spaced, and we take the last one first.
      const Int s = f.stride[axis];
      const Int d = f.dilation[axis];
      const Int spacing = s / std::gcd(s, d);
      const auto reach = [&](Int t) { return phase[axis] + f.before[axis] - t * d; };
      Int last = f.kernel[axis] - 1;
      while (last >= 0 && reach(last) % s != 0) --last;
      geometry.kernel[axis] = last < 0 ? 0 : last / spacing + 1;
      geometry.stride[axis] = 1;
      geometry.dilation[axis] = d / std::gcd(s, d);
      geometry.before[axis] = -reach(last) / s;
      geometry.out.size[axis] = ceil_div(f.in.size[axis] - phase[axis], s);
      geometry.out.stride[axis] *= s;
      filter.offset += last * filter.tap_stride[axis];
      filter.tap_stride[axis] *= -spacing;
    }
    if (joins_phases && phase[kWidth] > 0 && f.in.channels == 1 && f.in.stride[kWidth] == 1 &&
        f.dilation[kWidth] == 1) {
      DenseConv& run = result.back().conv;
      if (run.geometry.kernel == geometry.kernel && run.geometry.before == geometry.before &&
          run.geometry.out.size == geometry.out.size) {
        run.geometry.out.channels = ++run.filter.outputs;
        run.geometry.out.channel_stride = 1;
        run.filter.output_stride = forward.filter.tap_stride[kWidth];
        return;
      }
    }
    result.push_back({{geometry, filter}, phase});
  });
  return result;
}

std::vector<DenseConv> dilation_phases(const DenseConv& dilated) {
  const ConvGeometry& f = dilated.geometry;
  std::vector<DenseConv> result;
  const Dims phases{1, 1, std::min(f.dilation[2], f.out.size[2]),
                    std::min(f.dilation[3], f.out.size[3])};
  for_each_point(phases, [&](const Dims& phase) {
    ConvGeometry& geometry = result.emplace_back(dilated).geometry;
    for (const int axis : {kHeight, kWidth}) {
      const Int d = std::exchange(geometry.dilation[axis], 1);
      const auto every_dth = [&](Grid& grid, Int first) {
        grid.offset += first * grid.stride[axis];
        grid.size[axis] = ceil_div(grid.size[axis] - first, d);
        grid.stride[axis] *= d;
      };
      geometry.before[axis] = -floor_div(phase[axis] - f.before[axis], d);
      every_dth(geometry.in, phase[axis] - f.before[axis] + geometry.before[axis] * d);
      every_dth(geometry.out, phase[axis]);
    }
  });
  return result;
}

}  // namespace faltung::cpu
