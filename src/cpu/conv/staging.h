// Copying an output tile's input into scratch: channels-last, without gaps, and with its padding
// written out.
#pragma once

#include "cpu/conv/geometry.h"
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
  /// input that the output tile spans.
  std::array<bool, 4> im2col{};

  /// Unfolds the axes along which most of that run would not be read.
  static Staging compact(const ConvGeometry& geometry);
  static Staging all_im2col() { return {{true, true, true, true}}; }

  /// The output tile's problem, reading from the copy.
  ConvGeometry staged(ConvGeometry output_tile) const;
  Int elements(const ConvGeometry& output_tile) const;

  /// Instead of copying, points at each pixel of a copy of this size.
  template <class T>
  void point(const ConvGeometry& output_tile, const Dims& size, const T* x, const T* padding,
             const T** table) const {
    const Int pitch = output_tile.in.stride[kWidth];
    const Int run = im2col[kWidth] ? output_tile.kernel[kWidth] : size[kWidth];
    const Int step = im2col[kWidth] ? output_tile.dilation[kWidth] : 1;
    for_each_row(size, [&](const Dims& row) {
      const std::optional<Int> start = source_row(output_tile, row);
      const auto columns = static_cast<std::uint64_t>(start ? output_tile.in.size[kWidth] : 0);
      const T* pixels = x + start.value_or(0);
      Int first = -output_tile.before[kWidth];
      for (const T** end = table + size[kWidth]; table < end;
           table += run, first += output_tile.stride[kWidth]) {
        for (Int i = 0, column = first; i < run; ++i, column += step)
          table[i] =
              static_cast<std::uint64_t>(column) < columns ? pixels + column * pitch : padding;
      }
    });
  }

  template <class T>
  void copy(const ConvGeometry& output_tile, const T* x, T padding, T* to) const {
    const Grid target = staged(output_tile).in;
    const Int channels = target.channels;
    if (im2col == std::array<bool, 4>{}) {
      const Grid source = output_tile.spanned();
      Grid inner = target;
      for (int axis = 0; axis <= kWidth; ++axis)
        inner.offset += std::max<Int>(output_tile.before[axis], 0) * target.stride[axis];
      if (output_tile.reads_padding())
        copy_matrix(&padding, to, {1, 0, 0}, {target.pixels() * channels, 0, 1});
      if (source.pixels() > 0) copy_channels(x, source, to, inner, 0, channels);
      return;
    }
    // A row is one run of pixels, or if it is unfolded, one for each tap.
    const Int runs = im2col[kWidth] ? output_tile.kernel[kWidth] : 1;
    const Int step = im2col[kWidth] ? output_tile.stride[kWidth] : 1;
    const Int length = target.size[kWidth] / runs;
    for_each_row(target.size, [&](const Dims& row) {
      const std::optional<Int> inside = source_row(output_tile, row);
      for (Int run = 0; run < runs; ++run) {
        const Int start = source(output_tile, kWidth, run);
        const auto reaching = [&](Int column) {
          return inside ? std::clamp<Int>(-floor_div(start - column, step), 0, length) : 0;
        };
        const Int first = reaching(0);
        const Int end = reaching(output_tile.in.size[kWidth]);
        const Int pitch = runs * channels;
        T* out = to + target.at(row) + run * channels;
        copy_matrix(&padding, out, {first, 0, pitch}, {channels, 0, 1});
        copy_matrix(&padding, out + end * pitch, {length - end, 0, pitch}, {channels, 0, 1});
        if (first == end) continue;
        copy_matrix(x + inside.value_or(0) + (start + first * step) * output_tile.in.stride[kWidth],
                    out + first * pitch, {end - first, step * output_tile.in.stride[kWidth], pitch},
                    {channels, output_tile.in.channel_stride, 1});
      }
    });
  }

 private:
  /// The input position that position i of the copy holds.
  Int source(const ConvGeometry& output_tile, int axis, Int i) const {
    if (!im2col[axis]) return i - output_tile.before[axis];
    const Int k = output_tile.kernel[axis];
    return i / k * output_tile.stride[axis] + i % k * output_tile.dilation[axis] -
           output_tile.before[axis];
  }

  /// Where the input's row for a row of the copy starts, unless that is padding.
  std::optional<Int> source_row(const ConvGeometry& output_tile, Dims row) const {
    for (int axis = 0; axis < kWidth; ++axis) {
      row[axis] = source(output_tile, axis, row[axis]);
      if (row[axis] < 0 || row[axis] >= output_tile.in.size[axis]) return std::nullopt;
    }
    return output_tile.in.at(row);
  }
};

}  // namespace faltung::cpu
