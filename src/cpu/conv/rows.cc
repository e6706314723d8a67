#include "cpu/conv/rows.h"

namespace faltung::cpu {

Rows::Rows(const ConvGeometry& geometry, const Dims& granule)
    : geometry_(geometry), granule_(granule) {
  while (axis_ < kWidth && geometry.in.size[axis_] == 1 && geometry.out.size[axis_] == 1) ++axis_;
  rows_ = geometry.out.size[axis_];
  length_ = Grid::compact(geometry.out.size, geometry.out.channels).stride[axis_];
}

Run Rows::cover(Run wanted) const {
  const Int granule = granule_[axis_];
  const Int first = wanted.first / length_;
  const Int last = (wanted.end - 1) / length_;
  const Int end = last - last % rows_ + std::min(round_up(last % rows_ + 1, granule), rows_);
  return {(first - first % rows_ % granule) * length_, end * length_};
}

Run Rows::reads(Run run) const {
  const Grid in = Grid::compact(geometry_.in.size, geometry_.in.channels);
  const auto element = [&](Int row, Int position, Int reach) {
    const Int source = position * geometry_.stride[axis_] - geometry_.before[axis_] + reach;
    return row / rows_ * in.stride[0] +
           std::clamp<Int>(source, 0, in.size[axis_]) * in.stride[axis_];
  };
  const Int first = run.first / length_;
  const Int last = run.end / length_ - 1;
  // A tile reads all its inputs, even if the output ends within it.
  return {element(first, first % rows_, 0),
          element(last, round_up(last % rows_ + 1, granule_[axis_]) - 1, geometry_.span(axis_))};
}

void Rows::for_each_output_tile(Run run, const Dims& largest,
                                const std::function<void(const Dims&, const Dims&)>& f) const {
  for (Int row = run.first / length_; row < run.end / length_;) {
    Dims start{row / rows_};
    Dims size = geometry_.out.size;
    size[0] = 1;
    start[axis_] = row % rows_;
    size[axis_] = std::min(rows_ - start[axis_], run.end / length_ - row);
    Dims parts{};
    Dims step{};
    for (int axis = 0; axis <= kWidth; ++axis) {
      parts[axis] = ceil_div(size[axis], largest[axis]);
      step[axis] = round_up(ceil_div(size[axis], parts[axis]), granule_[axis]);
      parts[axis] = ceil_div(size[axis], step[axis]);
    }
    for_each_point(parts, [&](const Dims& part) {
      Dims origin{};
      Dims extent{};
      for (int axis = 0; axis <= kWidth; ++axis) {
        origin[axis] = start[axis] + part[axis] * step[axis];
        extent[axis] = std::min(step[axis], size[axis] - part[axis] * step[axis]);
      }
      f(origin, extent);
    });
    row += size[axis_];
  }
}

}  // namespace faltung::cpu
