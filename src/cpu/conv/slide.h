// A window sliding over an array: the one form to which forward convolutions, input gradients and
// pools of every rank and layout are reduced.
#pragma once

#include <array>

#include "functions/pool.h"
#include "ops/conv.h"

namespace faltung::cpu {

/// Batch, depth, height and width. Lower ranks have size 1 on the leading spatial axes, and the
/// batch is an axis with a window of 1.
using Dims = std::array<Int, 4>;
constexpr int kDepth = 1;
constexpr int kHeight = 2;
constexpr int kWidth = 3;

inline Int dot(const Dims& a, const Dims& b) {
  return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3];
}

/// Calls `f` with every index below `size`, in row-major order.
template <class F>
void for_each_point(const Dims& size, const F& f) {
  Dims i{};
  for (i[0] = 0; i[0] < size[0]; ++i[0]) {
    for (i[1] = 0; i[1] < size[1]; ++i[1]) {
      for (i[2] = 0; i[2] < size[2]; ++i[2]) {
        for (i[3] = 0; i[3] < size[3]; ++i[3]) f(static_cast<const Dims&>(i));
      }
    }
  }
}

/// The same for the start of every row.
template <class F>
void for_each_row(const Dims& size, const F& f) {
  for_each_point({size[0], size[1], size[2], 1}, f);
}

/// Where the pixels of an activation lie in a buffer, in elements.
struct Grid {
  Dims size, stride;
  Int channels, channel_stride;
  Int offset = 0;

  static Grid of(const Activation& sizes, Channels layout);
  /// Channels-last, without gaps.
  static Grid compact(const Dims& size, Int channels);

  /// Spreads the pixels of a compact grid this far apart, unless that is 0.
  void set_pitch(Int pitch);

  Int pixels() const { return product(size); }
  Int at(const Dims& pixel) const { return offset + dot(pixel, stride); }
  /// Whether it is what `compact` gives, on every axis that matters.
  bool is_compact() const;
  bool channels_adjacent() const { return channel_stride == 1 || channels == 1; }
};

/// Tap t of output pixel o reads input pixel o * stride + t * dilation - before, if there is one.
struct Slide {
  Grid in, out;
  Dims kernel, stride, dilation, before;

  static Slide of(const Grid& in, const Grid& out, const Shape& kernel, const Window& window);

  static Slide of(const Pool& op, const Shape& x, const Shape& y);

  Int taps() const { return product(kernel); }
  /// The input pixels that one output pixel spans on an axis.
  Int span(int axis) const { return (kernel[axis] - 1) * dilation[axis] + 1; }
  /// The part of the input that the outputs span.
  Grid spanned() const;
  /// Whether any tap of any output falls outside the input.
  bool reads_padding() const;
  /// The same problem for a box of the output.
  Slide box(const Dims& origin, const Dims& size) const;
  /// For a window of one pixel, the same problem in one long row, which is easier to divide.
  Slide flattened() const;
};

/// Where the weights of a slide lie in a buffer, in elements.
struct Filter {
  Int groups, inputs, outputs;  ///< the channels are those of one group
  Int offset;
  Dims tap_stride;
  Int group_stride, input_stride, output_stride;

  /// For the weights of a forward convolution, (M, C / groups, kernel...).
  static Filter of(const Slide& slide, Int groups, bool flip);
  bool depthwise() const { return inputs == 1 && outputs == 1; }
};

/// A convolution from one grid to another.
struct DenseConv {
  Slide slide;
  Filter filter;

  /// The forward convolution that a node of any pass belongs to.
  static DenseConv forward(const Conv& op, Operands operands);
};

/// A depthwise convolution's filters as one group's, for packing them side by side.
DenseConv side_by_side(DenseConv depthwise);

/// The convolution that gives the pixels at `position` modulo the stride.
struct Phase {
  DenseConv conv;
  Dims position;
};

/// The input gradient of a convolution, as convolutions of stride 1 from dy to dx. So no zero is
/// ever inserted or multiplied. If dx has one channel, a run of phases that read the same pixels of
/// dy is one convolution, with a channel for each.
std::vector<Phase> input_grad_phases(const DenseConv& forward);

/// A convolution of stride 1, as undilated ones on the interleaved grids of its height and width.
std::vector<DenseConv> dilation_phases(const DenseConv& dilated);

/// Fills table[tap * pixels + pixel] with the input pixel that each tap of each output pixel
/// reads, or with `padding`. `kernel` is that of the slide, or a part of it.
template <class T>
void point_at_inputs(const Slide& s, const Dims& kernel, const T* x, const T* padding,
                     const T** table) {
  const Int width = s.out.size[kWidth];
  for_each_point(kernel, [&](const Dims& tap) {
    for_each_row(s.out.size, [&](const Dims& o) {
      Dims q{};
      bool inside = true;
      for (int axis = 0; axis <= kWidth; ++axis) {
        q[axis] = o[axis] * s.stride[axis] + tap[axis] * s.dilation[axis] - s.before[axis];
        inside &= axis == kWidth || (q[axis] >= 0 && q[axis] < s.in.size[axis]);
      }
      Int column = std::exchange(q[kWidth], 0);
      const Int row = inside ? s.in.at(q) : 0;
      const auto columns = static_cast<std::uint64_t>(inside ? s.in.size[kWidth] : 0);
      const Int pitch = s.in.stride[kWidth];
      const Int step = s.stride[kWidth];
      for (Int i = 0; i < width; ++i, column += step) {
        table[i] =
            static_cast<std::uint64_t>(column) < columns ? x + row + column * pitch : padding;
      }
      table += width;
    });
  });
}

/// Fills `offsets` with where each point below `size` lies in the grid, if they are `step` apart.
inline void list_offsets(const Grid& grid, const Dims& size, Dims step, Int* offsets) {
  for (int axis = 0; axis <= kWidth; ++axis) step[axis] *= grid.stride[axis];
  const Int width = size[kWidth];
  for_each_row(size, [&](const Dims& row) {
    const Int start = dot(row, step);
    for (Int i = 0; i < width; ++i) offsets[i] = start + i * step[kWidth];
    offsets += width;
  });
}

/// Fills `offsets` with where each pixel of the grid lies.
inline void list_pixels(const Grid& grid, Int* offsets) {
  const Int width = grid.size[kWidth];
  const Int pitch = grid.stride[kWidth];
  for_each_row(grid.size, [&](const Dims& row) {
    const Int start = grid.at(row);
    for (Int i = 0; i < width; ++i) offsets[i] = start + i * pitch;
    offsets += width;
  });
}

}  // namespace faltung::cpu
