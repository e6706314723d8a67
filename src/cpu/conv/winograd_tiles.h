// How Winograd's tiles cover a box, for the forward pass and the weight gradient alike.
#pragma once

#include "cpu/conv/method.h"

namespace faltung::cpu {

constexpr int kDepth = 1;
constexpr int kHeight = 2;

/// Floats that fill an odd number of cache lines, so that runs this far apart use different sets.
inline Int odd_lines(Int floats) { return (ceil_div(floats, 16) | 1) * 16; }

/// Tiles of m x m outputs from n x n inputs. With a dilation of d, a tile's pixels are d apart, and
/// d tiles interleave over m * d pixels.
struct WinogradTiles {
  DenseConv conv;
  int m;
  Int n = m + 2;
  simd::Products<float> simd = simd::products<float>();
  simd::Winograd transforms = simd::winograd(m);
  /// The terms of each product: a group's input channels, for each plane of a third axis.
  Int depth = conv.slide.kernel[kDepth] * conv.filter.inputs;
  /// A group's output channels, in whole vectors.
  Int padded = round_up(conv.filter.outputs, simd.lanes);

  using Pixels = std::array<const float*, 64>;

  std::string detail() const { return text("F({0}x{0},3x3)", m); }
  Dims granule() const {
    return {1, 1, m * conv.slide.dilation[kHeight], m * conv.slide.dilation[kWidth]};
  }
  /// The elements of the transformed weights.
  Int weights_size() const { return conv.filter.groups * padded * depth * n * n; }

  /// How many tiles cover each axis of a box.
  Dims count(Dims size) const {
    for (const int axis : {kHeight, kWidth}) {
      const Int d = conv.slide.dilation[axis];
      size[axis] = size[axis] / (m * d) * d + std::min(d, size[axis] % (m * d));
    }
    return size;
  }

  /// The estimated cycles of a box's transforms, with this share of the output channels.
  double transform_cycles(const Dims& size, double share) const {
    const auto values = static_cast<double>(product(count(size)) * n * n * conv.filter.groups);
    const auto in = static_cast<double>(simd.steps(conv.filter.inputs) * conv.slide.kernel[kDepth]);
    const auto out = static_cast<double>(simd.steps(conv.filter.outputs));
    return values * (2 + in * (3 + 0.5 * m) + share * out * (4 + 0.5 * m));
  }

  /// Calls f(corner) with the first output pixel of every tile of a box.
  template <class F>
  void for_each_tile(const Dims& size, const F& f) const {
    for_each_point(count(size), [&](Dims tile) {
      for (const int axis : {kHeight, kWidth}) {
        const Int d = conv.slide.dilation[axis];
        tile[axis] = tile[axis] / d * m * d + tile[axis] % d;
      }
      f(tile);
    });
  }

  /// Calls f(offset) for the side x side pixels from `corner` on, with -1 for those off the grid.
  template <class F>
  void for_each_pixel(const Grid& grid, const Dims& corner, Int side, const F& f) const {
    const auto offset = [&](int axis, Int i) {
      const Int position = corner[axis] + i * conv.slide.dilation[axis];
      return position >= 0 && position < grid.size[axis] ? position * grid.stride[axis] : -1;
    };
    std::array<Int, 8> columns{};
    for (Int j = 0; j < side; ++j) columns[j] = offset(kWidth, j);
    const Int plane = offset(kDepth, 0);
    const Int start = grid.offset + corner[0] * grid.stride[0] + plane;
    for (Int i = 0; i < side; ++i) {
      const Int row = plane < 0 ? -1 : offset(kHeight, i);
      for (Int j = 0; j < side; ++j) f(row < 0 || columns[j] < 0 ? -1 : start + row + columns[j]);
    }
  }

  /// Points at those pixels in `data`, and at `padding` for the ones off the grid.
  void point_at(const Grid& grid, const Dims& corner, Int side, const float* data,
                const float* padding, Pixels& pixels) const {
    const float** next = pixels.data();
    for_each_pixel(grid, corner, side,
                   [&](Int offset) { *next++ = offset < 0 ? padding : data + offset; });
  }

  /// Transforms one group's input for every tile of the job, into (position, tile, depth).
  void transform_inputs(const Job<float>& job, Int group, float* to, Int tile_pitch,
                        Int position_pitch) const {
    const Slide& box = job.box;
    const Int channels = conv.filter.inputs;
    Pixels pixels;
    for_each_tile(box.out.size, [&](Dims corner) {
      for (int axis = 0; axis <= kWidth; ++axis)
        corner[axis] = corner[axis] * box.stride[axis] - box.before[axis];
      for (Int plane = 0; plane < box.kernel[kDepth];
           ++plane, corner[kDepth] += box.dilation[kDepth]) {
        point_at(box.in, corner, n, job.x, job.padding, pixels);
        transforms.input(pixels.data(), group * channels, channels, to + plane * channels,
                         position_pitch);
      }
      to += tile_pitch;
    });
  }

  /// Calls f(part, row, taps) for runs of a product's terms from `row` on. `part` is the 3 x 3
  /// convolution of just those, and `taps` has room for one panel of its weights, within L1.
  template <class F>
  void for_each_slab(const F& f) const {
    constexpr Int kInputs = 16;
    std::vector<float> taps(9 * kInputs * simd.panel_width);
    for (Int row = 0; row < depth;) {
      DenseConv part = conv;
      const Int input = row % conv.filter.inputs;
      part.slide.kernel[kDepth] = 1;
      part.filter.inputs = std::min(kInputs, conv.filter.inputs - input);
      part.filter.offset += row / conv.filter.inputs * part.filter.tap_stride[kDepth] +
                            input * part.filter.input_stride;
      f(part, row, taps.data());
      row += part.filter.inputs;
    }
  }
};

}  // namespace faltung::cpu
