// Fitting an image to a model's input.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "inputs.h"
#include "preprocessing.h"

namespace faltung::cli {

/// How an input holds an image.
struct ImageLayout {
  std::string_view axes;  ///< a letter for each axis, as in "NCHW"
  Shape shape;

  /// The size of an axis, if the input has that axis and fixes its size.
  std::optional<Int> size(char axis) const;
  int channels() const;
  /// The height and width that preprocessing gives an image.
  std::array<Int, 2> crop() const;
  /// The shape of `count` preprocessed images.
  Extents batch_shape(Int count) const;
  /// Planes of (channels, height, width), with their axes in the layout's order.
  Tensor arrange(const Tensor& planes) const;
};
ImageLayout find_layout(const Input& input);

/// The shortest side that an image needs to be scaled to this size without a visible loss.
Int side_needed(const std::array<Int, 2>& size);

struct Picture {
  /// With the input's channels, layout and type: floats, or uint8 from 0 to 255.
  Tensor argument;
  /// As `load_image` gave them.
  Tensor planes;
  /// The argument's height and width, and where the planes lie in that.
  std::array<Int, 2> size;
  ImagePlacement place;
};
Picture read_picture(const std::string& path, const Input& input, const Preprocessing& how);

}  // namespace faltung::cli
