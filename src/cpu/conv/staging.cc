#include "cpu/conv/staging.h"

namespace faltung::cpu {

Staging Staging::compact(const Slide& slide) {
  // With a wide dilation, even one output pixel would span more input than a cache holds.
  constexpr double kMostElements = 1 << 15;
  auto spanned = static_cast<double>(slide.in.channels);
  for (int axis = 0; axis <= kWidth; ++axis) spanned *= static_cast<double>(slide.span(axis));
  Staging staging;
  for (int axis = 0; axis <= kWidth; ++axis) {
    staging.unfolded[axis] = slide.kernel[axis] < slide.stride[axis] ||
                             (slide.dilation[axis] > 1 && spanned > kMostElements);
  }
  return staging;
}

Slide Staging::staged(Slide box) const {
  Dims size{};
  for (int axis = 0; axis <= kWidth; ++axis) {
    if (unfolded[axis]) {
      box.stride[axis] = box.kernel[axis];
      box.dilation[axis] = 1;
    }
    size[axis] = (box.out.size[axis] - 1) * box.stride[axis] + box.span(axis);
  }
  box.in = Grid::compact(size, box.in.channels);
  box.before = {};
  return box;
}

Int Staging::elements(const Slide& box) const {
  const Dims size = staged(box).in.size;
  return (element_count({size.begin(), size.end()}) * box.in.channels).value();
}

}  // namespace faltung::cpu
