#include "input_image.h"

#include <faltung/io.h>

#include <algorithm>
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

/// The height and width that a picture is scaled to, if they do not depend on it.
std::optional<std::array<Int, 2>> wanted_size(const ImageLayout& layout, const Preprocessing& how) {
  constexpr Int kDetectorSize = 640;
  if (!how.fit) return {};
  if (layout.size('H') || layout.size('W')) return layout.crop();
  if (!how.size.empty())
    return std::array{Int{std::lround(how.size.front())}, Int{std::lround(how.size.back())}};
  if (how.fit == Fit::letterbox) return std::array{kDetectorSize, kDetectorSize};
  return how.fit == Fit::resize ? std::nullopt : std::optional(layout.crop());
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

Int side_needed(const std::array<Int, 2>& size) { return 2 * std::max(size[0], size[1]) * 8 / 7; }

Picture read_picture(const std::string& path, const Input& input, const Preprocessing& how) {
  const bool bytes = input.dtype == DType::uint8;
  const bool normalises = how.fit == Fit::imagenet || !how.mean.empty() || !how.std.empty();
  if (normalises && !is_float(input.dtype))
    fail("normalising an image gives floats, which do not fit {}", describe(input));
  if (!is_float(input.dtype) && !bytes) {
    fail("an image gives floats or uint8, which do not fit {}", describe(input));
  }
  const ImageLayout layout = find_layout(input);
  if (layout.size('N').value_or(1) != 1) {
    fail("one image does not fill the batch of {}; give it a .npy file", describe(input));
  }

  const auto wanted = wanted_size(layout, how);
  // A letterbox is not antialiased, so it would show the difference.
  const bool shrinks = wanted && how.may_shrink && how.fit != Fit::letterbox;
  const Tensor planes = load_image(path, layout.channels(), shrinks ? side_needed(*wanted) : 0);
  const Int height = planes.shape()[1], width = planes.shape()[2];
  const Fit fit = how.fit.value_or(Fit::resize);
  auto [rows, columns] = wanted.value_or(std::array{height, width});
  if (fit == Fit::letterbox && !layout.size('H') && !layout.size('W')) {
    // An input of free size needs no more border than its stride asks for.
    const ImagePlacement scaled = place_image(height, width, rows, columns, fit);
    rows = scaled.height + (rows - scaled.height) % how.stride;
    columns = scaled.width + (columns - scaled.width) % how.stride;
  }

  Tensor pixels = preprocess_image(planes, rows, columns, {fit, how.mean, how.std});
  if (bytes) {
    for (float& value : pixels.mutable_values<float>()) value = std::round(value * 255);
  }
  const Tensor argument = layout.arrange(pixels.astype(input.dtype));
  if (!fits(argument.shape(), input)) {
    fail(
        "the image is {} high and {} wide, which does not fit {}; resize it, or give the "
        "--preprocess, --mean and --std that the model was trained with",
        height, width, describe(input));
  }
  return {argument, planes, {rows, columns}, place_image(height, width, rows, columns, fit)};
}

}  // namespace faltung::cli
