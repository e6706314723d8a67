#include "input_image.h"

#include <faltung/io.h>

#include <array>
#include <cmath>
#include <string_view>

namespace faltung::cli {
namespace {

constexpr Int kImagenetSize = 224;

/// How an input holds an image.
struct Layout {
  std::string_view axes;  ///< a letter for each axis, as in "NCHW"
  Shape shape;

  /// The size of an axis, if the input has that axis and fixes its size.
  std::optional<Int> size(char axis) const {
    const std::size_t at = axes.find(axis);
    if (at == std::string_view::npos || !shape[at].known()) return {};
    return shape[at].value();
  }
  int channels() const {
    if (axes.find('C') == std::string_view::npos) return 1;
    return static_cast<int>(size('C').value_or(3));
  }
};

Layout find_layout(const Input& input) {
  const Shape shape = input.shape.value_or(Shape{"n", 3, "h", "w"});
  const auto is_channels = [&](std::size_t axis) { return shape[axis] == 1 || shape[axis] == 3; };
  if (shape.size() == 4) {
    if (is_channels(1)) return {"NCHW", shape};
    if (is_channels(3)) return {"NHWC", shape};
    if (!shape[1].known()) return {"NCHW", shape};
  } else if (shape.size() == 3) {
    if (is_channels(0)) return {"CHW", shape};
    if (is_channels(2)) return {"HWC", shape};
    if (shape[1].known() && shape[2].known()) return {"NHW", shape};
  }
  fail("{} does not have the shape of an image with 1 or 3 channels; give it a .npy file",
       describe(input));
}

/// Planes of (channels, height, width), with their axes in the layout's order.
Tensor arrange(const Tensor& planes, const Layout& layout) {
  const Extents& from = planes.shape();
  const Int item = item_size(planes.dtype());
  const std::array<Int, 4> sizes = {1, from[0], from[1], from[2]};
  const std::array<Int, 4> steps = {0, from[1] * from[2] * item, from[2] * item, item};
  Extents shape;
  Extents strides;
  for (const char axis : layout.axes) {
    const std::size_t at = std::string_view("NCHW").find(axis);
    shape.push_back(sizes[at]);
    strides.push_back(steps[at]);
  }
  return Tensor::from_strided(planes.data(), planes.dtype(), shape, strides);
}

}  // namespace

Tensor read_image(const std::string& path, const Input& input, bool imagenet) {
  const bool bytes = input.dtype == DType::uint8;
  if (imagenet && !is_float(input.dtype)) {
    fail("--preprocess imagenet gives floats, which do not fit {}", describe(input));
  }
  if (!is_float(input.dtype) && !bytes) {
    fail("an image gives floats or uint8, which do not fit {}", describe(input));
  }
  const Layout layout = find_layout(input);
  if (layout.size('N').value_or(1) != 1) {
    fail("one image does not fill the batch of {}; give it a .npy file", describe(input));
  }

  Tensor planes = load_image(path, layout.channels());
  if (imagenet) {
    const Int height = layout.size('H').value_or(layout.size('W').value_or(kImagenetSize));
    planes = preprocess_imagenet(planes, height, layout.size('W').value_or(height));
  }
  if (bytes) {
    for (float& value : planes.mutable_values<float>()) value = std::round(value * 255);
  }
  Tensor image = arrange(planes.astype(input.dtype), layout);
  if (!fits(image.shape(), input)) {
    fail("the image is {} high and {} wide, which does not fit {}; resize it{}", planes.shape()[1],
         planes.shape()[2], describe(input), bytes ? "" : ", or pass --preprocess imagenet");
  }
  return image;
}

}  // namespace faltung::cli
