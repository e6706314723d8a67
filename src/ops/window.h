// The sliding window that convolutions and pools share.
#pragma once

#include <faltung/conv.h>

#include "graph/node.h"

namespace faltung {

/// Tap t of output position o reads input position o * stride + t * dilation - before.
/// A negative padding crops.
struct Window {
  Extents stride, dilation;
  Shape before, after;

  /// Checks the user's options, and turns a padding mode into numbers.
  static Window from(const Shape& input, const Shape& kernel, const PerAxis& stride,
                     const Padding& padding, const PerAxis& dilation);

  int rank() const { return static_cast<int>(stride.size()); }
  /// The input positions that a kernel of this size spans.
  Size span(int axis, const Size& kernel) const { return (kernel - 1) * dilation[axis] + 1; }
  /// The output's spatial sizes; a ShapeError where the kernel does not fit.
  Shape output(const Shape& input, const Shape& kernel) const;
};
std::string to_string(const Window& window);

/// Where an activation has its channels. Users see only `first`.
enum class Channels : std::uint8_t { first, last };

/// The sizes of an activation, whichever its layout.
struct Activation {
  Size batch, channels;
  Shape spatial;

  static Activation of(const Shape& shape, Channels layout);
  Shape shape(Channels layout) const;
};

/// The layouts on the two sides of a window.
struct Layouts {
  Channels x = Channels::first;
  Channels y = Channels::first;
};
/// Nothing for the users' layout; otherwise a clause that starts with a comma.
std::string to_string(const Layouts& layouts);

/// The sizes after the first two of x, which must be (N, C) and 1 to 3 more.
Shape spatial_shape(const Expr& x, std::string_view name);

}  // namespace faltung
