// A window sliding over an array: the one form to which every device reduces forward convolutions,
// input gradients and pools, of every rank and layout.
#pragma once

#include <array>

#include "functions/pool.h"
#include "ops/conv.h"

namespace faltung {

/// Batch, depth, height and width. Lower ranks have size 1 on the leading spatial axes, and the
/// batch is an axis with a window of 1.
using Dims = std::array<Int, 4>;
constexpr int kDepth = 1;
constexpr int kHeight = 2;
constexpr int kWidth = 3;

inline Int dot(const Dims& a, const Dims& b) {
  return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3];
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
  Int image_pixels() const { return size[kDepth] * size[kHeight] * size[kWidth]; }
  Int at(const Dims& pixel) const { return offset + dot(pixel, stride); }
  /// Whether it is what `compact` gives, on every axis that matters.
  bool is_compact() const;
  bool channels_adjacent() const { return channel_stride == 1 || channels == 1; }
};

/// Tap t of output pixel o reads input pixel o * stride + t * dilation - before, if there is one.
struct ConvGeometry {
  Grid in, out;
  Dims kernel, stride, dilation, before;

  static ConvGeometry of(const Grid& in, const Grid& out, const Shape& kernel,
                         const Window& window);

  static ConvGeometry of(const Pool& op, const Shape& x, const Shape& y);

  Int taps() const { return product(kernel); }
  /// The input pixels that one output pixel spans on an axis.
  Int span(int axis) const { return (kernel[axis] - 1) * dilation[axis] + 1; }
  /// The part of the input that the outputs span.
  Grid spanned() const;
  /// Whether any tap of any output falls outside the input.
  bool reads_padding() const;
  /// The same problem for an output tile of the output.
  ConvGeometry output_tile(const Dims& origin, const Dims& size) const;
  /// For a window of one pixel, the same problem in one long row, which is easier to divide.
  ConvGeometry flattened() const;
};

/// Where the weights of a geometry lie in a buffer, in elements.
struct Filter {
  Int groups, inputs, outputs;  ///< the channels are those of one group
  Int offset;
  Dims tap_stride;
  Int group_stride, input_stride, output_stride;

  /// For the weights of a forward convolution, (M, C / groups, kernel...).
  static Filter of(const ConvGeometry& geometry, Int groups, bool flip);
  bool depthwise() const { return inputs == 1 && outputs == 1; }
};

/// A convolution from one grid to another.
struct DenseConv {
  ConvGeometry geometry;
  Filter filter;

  /// The forward convolution that a node of any pass belongs to.
  static DenseConv forward(const Conv& op, Operands operands);
  /// With the two grids, and the filter's inputs and outputs, in each other's place.
  DenseConv transposed() const;
};

}  // namespace faltung
