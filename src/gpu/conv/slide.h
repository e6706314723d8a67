// Convolutions and pools of any rank, as a window that slides from one grid to another.
#pragma once

#include "gpu/kernels/matrices.h"
#include "ops/conv.h"

namespace faltung::gpu {

/// Depth, height and width. A lower rank has sizes of 1 in front.
using Dims = std::array<Int, 3>;

/// A compact activation in either layout.
struct Grid {
  Int batch, channels;
  Dims size;
  Int channel_step, pixel_step;

  static Grid of(const Activation& sizes, Channels layout);
  Int pixels() const { return product(size); }
  Int all_pixels() const { return batch * pixels(); }
  /// As a matrix of pixels by channels for each group.
  Matrices matrices(Ref at, DType dtype, Int groups) const;
};

/// Tap t of position o reads the position (o * stride + t * dilation - before) / spacing, if that
/// is a whole number.
struct Slide {
  Grid in, out;
  int rank;
  Dims kernel{1, 1, 1}, stride{1, 1, 1}, dilation{1, 1, 1}, before{}, spacing{1, 1, 1};

  static Slide of(const Grid& in, const Grid& out, const Shape& kernel, const Window& window);
  /// From each pixel to itself.
  static Slide pointwise(const Grid& grid) { return {grid, grid, grid.size[0] > 1 ? 3 : 2}; }
  /// The slide of the input's gradient. Its taps are in the reverse order.
  Slide backward() const;
  Int taps() const { return product(kernel); }
  bool is_pointwise() const;
  /// The largest position that a tap can name.
  Int reach() const;
};

/// Declares the sizes of a grid, whose names start with `name`: in_w, in_pixel and so on.
void declare(Source& k, std::string_view name, const Grid& grid, int rank);

/// Declares a slide's sizes, its grids as `in` and `out`, and these macros:
///
///   LOCATE(p)       declares image, oz, oy and ox for a pixel of the whole output
///   FOR_TAPS        a loop over the taps tz, ty and tx, which read iz, iy and ix
///   FOR_SOURCES     the same over only those that are INSIDE, which is quicker with a spacing
///   INSIDE          whether the tap reads the input, and not padding
///   TAP, SOURCE     the tap's number, and the pixel of its image that it reads
///   IN(c), OUT(c)   the offsets of the tap's input and of the output, in channel c
void declare(Source& k, const Slide& slide);

/// Where the weight that joins an input channel to an output channel of a group lies.
struct Filters {
  Int groups, inputs, outputs;
  Int offset, group_step, input_step, output_step, tap_step;
};

/// One pass of a convolution. That of the weight gradient has the slide of the forward pass.
struct Layer {
  ConvPass pass;
  DType dtype;
  Slide slide;
  Filters w;
  WithEpilogue fused;

  static Layer of(const Node& node, const WithEpilogue& fused);
  /// The weights, where they are the operand of a packing.
  Ref weights() const { return Ref::operand(0).at(w.offset, dtype); }
};

}  // namespace faltung::gpu
