// Fitting an image to a model's input.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "inputs.h"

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

/// The image with the input's channels, layout and type: floats from 0 to 1, or uint8 to 255.
Tensor read_image(const std::string& path, const Input& input, bool imagenet);

}  // namespace faltung::cli
