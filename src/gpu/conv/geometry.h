// A convolution's geometry, as the sizes and the loops of a generated kernel.
#pragma once

#include "gpu/kernels/matrices.h"
#include "runtime/conv_geometry.h"

namespace faltung::gpu {

/// The elements from one channel to the next.
inline Int channel_step(const Grid& grid) {
  return grid.channels_adjacent() ? 1 : grid.channel_stride;
}
/// A grid without gaps, as a matrix of pixels by channels for each group.
Matrices matrices_of(const Grid& grid, Ref at, DType dtype, Int groups);

/// A geometry whose input pixels lie `spacing` apart, as those of a strided input gradient do. A
/// tap that falls between them reads nothing.
struct SpacedGeometry : ConvGeometry {
  Dims spacing{1, 1, 1, 1};

  /// From each pixel to itself.
  static SpacedGeometry pointwise(const Grid& grid);
  /// The geometry of the input's gradient. Its taps are in the reverse order.
  SpacedGeometry backward() const;
  bool is_pointwise() const;
  /// The largest position that a tap can name.
  Int reach() const;
};

/// Declares the sizes of a grid, whose names start with `name`: in_w, in_pixel and so on.
void declare(Source& k, std::string_view name, const Grid& grid);

/// Declares a geometry's sizes, its grids as `in` and `out`, and these macros:
///
///   LOCATE(p)       declares image, oz, oy and ox for a pixel of the whole output
///   FOR_TAPS        a loop over the taps tz, ty and tx, which read iz, iy and ix
///   FOR_SOURCES     the same over only those that are INSIDE, which is quicker with a spacing
///   INSIDE          whether the tap reads the input, and not padding
///   TAP, SOURCE     the tap's number, and the pixel of its image that it reads
///   IN(c), OUT(c)   the offsets of the tap's input and of the output, in channel c
void declare(Source& k, const SpacedGeometry& geometry);

/// One pass of a convolution. That of the weight gradient has the geometry of the forward pass.
struct Layer {
  ConvPass pass;
  DType dtype;
  SpacedGeometry geometry;
  /// Its taps follow each other, tap_stride[kWidth] apart.
  Filter w;
  WithEpilogue fused;

  static Layer of(const Node& node, const WithEpilogue& fused);
  /// The weights, where they are the operand of a packing.
  Ref weights() const { return Ref::operand(0).at(w.offset, dtype); }
};

}  // namespace faltung::gpu
