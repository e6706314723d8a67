#include "input_image.h"

#include <faltung/io.h>

#include <cmath>

namespace faltung::cli {
namespace {

constexpr Int kImagenetSize = 224;

/// The numbers of N, C, H and W, in the order of `axes`.
Extents in_order(std::string_view axes, const std::array<Int, 4>& numbers) {
  Extents result;
  for (const char axis : axes) result.push_back(numbers[std::string_view("NCHW").find(axis)]);
  return result;
}

}  // namespace

std::optional<Int> ImageLayout::size(char axis) const {
  const std::size_t at = axes.find(axis);
  if (at == std::string_view::npos || !shape[at].known()) return {};
  return shape[at].value();
}

int ImageLayout::channels() const {
  if (axes.find('C') == std::string_view::npos) return 1;
  return static_cast<int>(size('C').value_or(3));
}

std::array<Int, 2> ImageLayout::crop() const {
  const Int height = size('H').value_or(size('W').value_or(kImagenetSize));
  return {height, size('W').value_or(height)};
}

Extents ImageLayout::batch_shape(Int count) const {
  return in_order(axes, {count, channels(), crop()[0], crop()[1]});
}

Tensor ImageLayout::arrange(const Tensor& planes) const {
  const Extents& from = planes.shape();
  const Int item = item_size(planes.dtype());
  return Tensor::from_strided(planes.data(), planes.dtype(),
                              in_order(axes, {1, from[0], from[1], from[2]}),
                              in_order(axes, {0, from[1] * from[2] * item, from[2] * item, item}));
}

ImageLayout find_layout(const Input& input) {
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

Tensor read_image(const std::string& path, const Input& input, bool imagenet) {
  const bool bytes = input.dtype == DType::uint8;
  if (imagenet && !is_float(input.dtype)) {
    fail("--preprocess imagenet gives floats, which do not fit {}", describe(input));
  }
  if (!is_float(input.dtype) && !bytes) {
    fail("an image gives floats or uint8, which do not fit {}", describe(input));
  }
  const ImageLayout layout = find_layout(input);
  if (layout.size('N').value_or(1) != 1) {
    fail("one image does not fill the batch of {}; give it a .npy file", describe(input));
  }

  Tensor planes = load_image(path, layout.channels());
  if (imagenet) planes = preprocess_imagenet(planes, layout.crop()[0], layout.crop()[1]);
  if (bytes) {
    for (float& value : planes.mutable_values<float>()) value = std::round(value * 255);
  }
  Tensor image = layout.arrange(planes.astype(input.dtype));
  if (!fits(image.shape(), input)) {
    fail("the image is {} high and {} wide, which does not fit {}; resize it{}", planes.shape()[1],
         planes.shape()[2], describe(input),
         bytes ? "" : ", or pass --preprocess imagenet, which scales, crops and normalises it");
  }
  return image;
}

}  // namespace faltung::cli
