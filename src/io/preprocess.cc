// Scaling and normalising an image. Sizes are rounded as in torchvision, and the filter is Pillow's
// antialiased bilinear one. A letterbox follows Ultralytics, whose filter is not antialiased.
#include <faltung/io.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "graph/check.h"
#include "graph/element.h"

namespace faltung {
namespace {

struct Statistics {
  float mean, deviation;
};
constexpr std::array<Statistics, 3> kColour = {
    {{0.485F, 0.229F}, {0.456F, 0.224F}, {0.406F, 0.225F}}};
constexpr Statistics kGrey = {0.449F, 0.226F};  // the average of those

/// The weights that make one output from consecutive inputs.
struct Filter {
  Int first = 0;
  std::vector<float> weights{};

  float operator()(const float* line, Int stride) const {
    float sum = 0;
    for (Int i = 0; i < std::ssize(weights); ++i) sum += weights[i] * line[(first + i) * stride];
    return sum;
  }
};

/// The filters of `count` outputs. The input, scaled from `from` to `to`, starts at the output
/// `start`. An output that lies outside it has no weights.
std::vector<Filter> make_filters(Int from, Int to, Int start, Int count, bool antialias) {
  const double scale = static_cast<double>(from) / static_cast<double>(to);
  const double radius = antialias ? std::max(scale, 1.0) : 1;  // Shrinking widens the triangle.
  std::vector<Filter> filters(count);
  for (Int i = std::max<Int>(start, 0); i < std::min(start + to, count); ++i) {
    const double centre = (static_cast<double>(i - start) + 0.5) * scale - 0.5;
    Filter& filter = filters[i];
    filter.first = std::max<Int>(std::llround(std::ceil(centre - radius)), 0);
    for (Int j = filter.first; j < from && static_cast<double>(j) < centre + radius; ++j) {
      const double distance = std::abs(static_cast<double>(j) - centre);
      filter.weights.push_back(static_cast<float>(1 - distance / radius));
    }
    const float total = std::accumulate(filter.weights.begin(), filter.weights.end(), 0.0F);
    for (float& weight : filter.weights) weight /= total;
  }
  return filters;
}

/// To the nearest whole number, and from a tie to the even one, as in Python.
Int rounded(double value) { return static_cast<Int>(std::nearbyint(value)); }

Statistics statistics_of(Int channel, Int channels, const PreprocessOptions& options) {
  const auto given = [&](const std::vector<double>& values, const char* what, float otherwise) {
    if (values.empty()) return otherwise;
    if (values.size() != 1 && std::ssize(values) != channels)
      fail("{} has {} values, but the image has {} channels", what, values.size(), channels);
    return static_cast<float>(values[values.size() == 1 ? 0 : channel]);
  };
  Statistics usual{0, 1};
  if (options.fit == Fit::imagenet) usual = channels == 1 ? kGrey : kColour[channel];
  const Statistics result{given(options.mean, "mean", usual.mean),
                          given(options.std, "std", usual.deviation)};
  if (!(std::abs(result.mean) <= 1))
    fail("the mean is {}, but the values run from 0 to 1; divide mean and std by 255", result.mean);
  if (!(result.deviation > 0) || std::isinf(result.deviation))
    fail("std is {}, but must be a positive number", result.deviation);
  return result;
}

Tensor preprocess(const Tensor& image, Int height, Int width, const PreprocessOptions& options) {
  constexpr float kBorder = 114.0F / 255;
  const Extents& shape = image.shape();
  if (!is_float(image.dtype()) || shape.size() != 3 || (shape[0] != 1 && shape[0] != 3) ||
      image.size() == 0) {
    fail<ShapeError>("expected floats from 0 to 1 of shape (1 or 3, height, width), got {}", image);
  }
  const ImagePlacement place = place_image(shape[1], shape[2], height, width, options.fit);
  Tensor result = Tensor::empty(DType::float32, {shape[0], height, width});
  const bool antialias = options.fit != Fit::letterbox;
  const std::vector<Filter> down =
      make_filters(shape[1], place.height, place.top, height, antialias);
  const std::vector<Filter> across =
      make_filters(shape[2], place.width, place.left, width, antialias);

  const Tensor source = image.to("cpu").astype(DType::float32);
  // Resampling overshoots 1 a little, but never this far.
  if (const float top = std::ranges::max(source.values<float>()); top > 2)
    fail("expected floats from 0 to 1, got {}; divide by 255", top);
  const float* row = source.values<float>().data();
  float* out = result.mutable_values<float>().data();
  std::vector<float> narrowed(shape[1] * width);
  for (Int c = 0; c < shape[0]; ++c) {
    for (Int y = 0; y < shape[1]; ++y, row += shape[2]) {
      for (Int x = 0; x < width; ++x) narrowed[y * width + x] = across[x](row, 1);
    }
    const auto [mean, deviation] = statistics_of(c, shape[0], options);
    for (const Filter& filter : down) {
      for (Int x = 0; x < width; ++x) {
        const bool is_border = filter.weights.empty() || across[x].weights.empty();
        *out++ = ((is_border ? kBorder : filter(&narrowed[x], width)) - mean) / deviation;
      }
    }
  }
  return result;
}

}  // namespace

ImagePlacement place_image(Int image_height, Int image_width, Int height, Int width, Fit fit) {
  if (std::min({image_height, image_width, height, width}) < 1) {
    fail<ShapeError>("cannot crop to {}x{}, or scale to it, from {}x{}", height, width,
                     image_height, image_width);
  }
  if (fit == Fit::resize) return {0, 0, height, width};
  if (fit == Fit::letterbox) {
    const double scale = std::min(1.0 * height / image_height, 1.0 * width / image_width);
    const Int rows = std::max<Int>(rounded(image_height * scale), 1);
    const Int columns = std::max<Int>(rounded(image_width * scale), 1);
    return {(height - rows) / 2, (width - columns) / 2, rows, columns};
  }
  // ImageNet's margin makes 256 of 224.
  const Int least_rows = fit == Fit::imagenet ? height * 8 / 7 : height;
  const Int least_columns = fit == Fit::imagenet ? width * 8 / 7 : width;
  const Int rows = std::max(least_rows, least_columns * image_height / image_width);
  const Int columns = std::max(least_columns, least_rows * image_width / image_height);
  return {-rounded((rows - height) / 2.0), -rounded((columns - width) / 2.0), rows, columns};
}

Tensor preprocess_image(const Tensor& image, Int height, Int width,
                        const PreprocessOptions& options) {
  return in_context("preprocess_image", [&] { return preprocess(image, height, width, options); });
}

Tensor preprocess_imagenet(const Tensor& image, Int height, Int width) {
  return in_context("preprocess_imagenet",
                    [&] { return preprocess(image, height, width, {.fit = Fit::imagenet}); });
}

}  // namespace faltung
