#include "cpu/conv/staging.h"

namespace faltung::cpu {

Staging Staging::compact(const ConvGeometry& geometry) {
  // With a wide dilation, even one output pixel would span more input than a cache holds.
  constexpr double kMostElements = 1 << 15;
  auto spanned = static_cast<double>(geometry.in.channels);
  for (int axis = 0; axis <= kWidth; ++axis) spanned *= static_cast<double>(geometry.span(axis));
  Staging staging;
  for (int axis = 0; axis <= kWidth; ++axis) {
    staging.im2col[axis] = geometry.kernel[axis] < geometry.stride[axis] ||
                           (geometry.dilation[axis] > 1 && spanned > kMostElements);
  }
  return staging;
}

ConvGeometry Staging::staged(ConvGeometry output_tile) const {
  Dims size{};
  for (int axis = 0; axis <= kWidth; ++axis) {
    if (im2col[axis]) {
      output_tile.stride[axis] = output_tile.kernel[axis];
      output_tile.dilation[axis] = 1;
    }
    size[axis] =
        (output_tile.out.size[axis] - 1) * output_tile.stride[axis] + output_tile.span(axis);
  }
  output_tile.in = Grid::compact(size, output_tile.in.channels);
  output_tile.before = {};
  return output_tile;
}

Int Staging::elements(const ConvGeometry& output_tile) const {
  const Dims size = staged(output_tile).in.size;
  return (element_count({size.begin(), size.end()}) * output_tile.in.channels).value();
}

}  // namespace faltung::cpu
