// Copying a box's input into scratch: channels-last, without gaps, and with its padding written
// out.
#pragma once

#include "cpu/conv/slide.h"
#include "cpu/copy.h"

namespace faltung::cpu {

/// Memory keeps up with about this many channels-first planes at a time, and they fill a cache
/// line.
constexpr Int kPlanesAtOnce = 16;

/// Copies `channels` channels, from `first` on, between two grids of the same size.
template <class T>
void copy_channels(const T* from, Grid source, T* to, const Grid& target, Int first, Int channels) {
  const auto rows_follow = [&](const Grid& grid) {
    return grid.stride[kHeight] == source.size[kWidth] * grid.stride[kWidth];
  };
  if (rows_follow(source) && rows_follow(target))
    source.size[kWidth] *= std::exchange(source.size[kHeight], 1);
  const Int step =
      source.channels_adjacent() && target.channels_adjacent() ? channels : kPlanesAtOnce;
  for (Int c = first; c < first + channels; c += step) {
    for_each_row(source.size, [&](const Dims& row) {
      copy_matrix(
          from + source.at(row) + c * source.channel_stride,
          to + target.at(row) + c * target.channel_stride,
          {source.size[kWidth], source.stride[kWidth], target.stride[kWidth]},
          {std::min(step, first + channels - c), source.channel_stride, target.channel_stride});
    });
  }
}

struct Staging {
  /// An unfolded axis holds each output's taps side by side, as im2col does, rather than the run of
  /// input that the box spans.
  std::array<bool, 4> unfolded{};

  /// Unfolds the axes along which most of that run would not be read.
  static Staging compact(const Slide& slide);
  static Staging all_unfolded() { return {{true, true, true, true}}; }

  /// The box's problem, reading from the copy.
  Slide staged(Slide box) const;
  Int elements(const Slide& box) const;

  /// Instead of copying, points at each pixel of a copy of this size.
  template <class T>
  void point(const Slide& box, const Dims& size, const T* x, const T* padding,
             const T** table) const {
    const Int pitch = box.in.stride[kWidth];
    const Int run = unfolded[kWidth] ? box.kernel[kWidth] : size[kWidth];
    const Int step = unfolded[kWidth] ? box.dilation[kWidth] : 1;
    for_each_row(size, [&](const Dims& row) {
      const std::optional<Int> start = source_row(box, row);
      const auto columns = static_cast<std::uint64_t>(start ? box.in.size[kWidth] : 0);
      const T* pixels = x + start.value_or(0);
      Int first = -box.before[kWidth];
      for (const T** end = table + size[kWidth]; table < end;
           table += run, first += box.stride[kWidth]) {
        for (Int i = 0, column = first; i < run; ++i, column += step)
          table[i] =
              static_cast<std::uint64_t>(column) < columns ? pixels + column * pitch : padding;
      }
    });
  }

  template <class T>
  void copy(const Slide& box, const T* x, T padding, T* to) const {
    const Grid target = staged(box).in;
    const Int channels = target.channels;
    if (unfolded == std::array<bool, 4>{}) {
      const Grid source = box.spanned();
      Grid inner = target;
      for (int axis = 0; axis <= kWidth; ++axis)
        inner.offset += std::max<Int>(box.before[axis], 0) * target.stride[axis];
      if (box.reads_padding())
        copy_matrix(&padding, to, {1, 0, 0}, {target.pixels() * channels, 0, 1});
      if (source.pixels() > 0) copy_channels(x, source, to, inner, 0, channels);
      return;
    }
    // A row is one run of pixels, or if it is unfolded, one for each tap.
    const Int runs = unfolded[kWidth] ? box.kernel[kWidth] : 1;
    const Int step = unfolded[kWidth] ? box.stride[kWidth] : 1;
    const Int length = target.size[kWidth] / runs;
    for_each_row(target.size, [&](const Dims& row) {
      const std::optional<Int> inside = source_row(box, row);
      for (Int run = 0; run < runs; ++run) {
        const Int start = source(box, kWidth, run);
        const auto reaching = [&](Int column) {
          return inside ? std::clamp<Int>(-floor_div(start - column, step), 0, length) : 0;
        };
        const Int first = reaching(0);
        const Int end = reaching(box.in.size[kWidth]);
        const Int pitch = runs * channels;
        T* out = to + target.at(row) + run * channels;
        copy_matrix(&padding, out, {first, 0, pitch}, {channels, 0, 1});
        copy_matrix(&padding, out + end * pitch, {length - end, 0, pitch}, {channels, 0, 1});
        if (first == end) continue;
        copy_matrix(x + inside.value_or(0) + (start + first * step) * box.in.stride[kWidth],
                    out + first * pitch, {end - first, step * box.in.stride[kWidth], pitch},
                    {channels, box.in.channel_stride, 1});
      }
    });
  }

 private:
  /// The input position that position i of the copy holds.
  Int source(const Slide& box, int axis, Int i) const {
    if (!unfolded[axis]) return i - box.before[axis];
    const Int k = box.kernel[axis];
    return i / k * box.stride[axis] + i % k * box.dilation[axis] - box.before[axis];
  }

  /// Where the input's row for a row of the copy starts, unless that is padding.
  std::optional<Int> source_row(const Slide& box, Dims row) const {
    for (int axis = 0; axis < kWidth; ++axis) {
      row[axis] = source(box, axis, row[axis]);
      if (row[axis] < 0 || row[axis] >= box.in.size[axis]) return std::nullopt;
    }
    return box.in.at(row);
  }
};

}  // namespace faltung::cpu
