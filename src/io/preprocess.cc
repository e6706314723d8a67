// The evaluation transform of ImageNet classifiers, with torchvision's rounding of sizes and
// Pillow's antialiased bilinear filter.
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
  Int first;
  std::vector<float> weights{};

  float operator()(const float* line, Int stride) const {
    float sum = 0;
    for (Int i = 0; i < std::ssize(weights); ++i) sum += weights[i] * line[(first + i) * stride];
    return sum;
  }
};

/// The filters for the middle `kept` outputs of an axis that is scaled from `from` to `to`.
std::vector<Filter> make_filters(Int from, Int to, Int kept) {
  const double scale = static_cast<double>(from) / static_cast<double>(to);
  const double radius = std::max(scale, 1.0);  // Shrinking widens the triangle.
  const double margin = std::nearbyint(static_cast<double>(to - kept) / 2);
  std::vector<Filter> filters;
  for (Int i = 0; i < kept; ++i) {
    const double centre = (margin + static_cast<double>(i) + 0.5) * scale - 0.5;
    Filter filter{.first = std::max<Int>(std::llround(std::ceil(centre - radius)), 0)};
    for (Int j = filter.first; j < from && static_cast<double>(j) < centre + radius; ++j) {
      const double distance = std::abs(static_cast<double>(j) - centre);
      filter.weights.push_back(static_cast<float>(1 - distance / radius));
    }
    const float total = std::accumulate(filter.weights.begin(), filter.weights.end(), 0.0F);
    for (float& weight : filter.weights) weight /= total;
    filters.push_back(std::move(filter));
  }
  return filters;
}

/// The size of an image of `from` that covers `crop` and its margin: 256 for a crop of 224.
std::array<Int, 2> covering_size(const std::array<Int, 2>& from, const std::array<Int, 2>& crop) {
  const Int height = crop[0] * 8 / 7;
  const Int width = crop[1] * 8 / 7;
  return {std::max(height, width * from[0] / from[1]), std::max(width, height * from[1] / from[0])};
}

}  // namespace

Tensor preprocess_imagenet(const Tensor& image, Int height, Int width) {
  const Extents& shape = image.shape();
  if (!is_float(image.dtype()) || shape.size() != 3 || (shape[0] != 1 && shape[0] != 3) ||
      image.size() == 0) {
    fail<ShapeError>(
        "preprocess_imagenet: expected floats from 0 to 1 of shape (1 or 3, height, width), got {}",
        image);
  }
  if (height < 1 || width < 1) {
    fail<ShapeError>("preprocess_imagenet: cannot crop to {}x{}", height, width);
  }
  Tensor result = Tensor::empty(DType::float32, {shape[0], height, width});
  const auto [full_height, full_width] = covering_size({shape[1], shape[2]}, {height, width});
  const std::vector<Filter> down = make_filters(shape[1], full_height, height);
  const std::vector<Filter> across = make_filters(shape[2], full_width, width);

  const Tensor source = image.to("cpu").astype(DType::float32);
  // Resampling overshoots 1 a little, but never this far.
  if (const float top = std::ranges::max(source.values<float>()); top > 2)
    fail("preprocess_imagenet: expected floats from 0 to 1, got {}; divide by 255", top);
  const float* row = source.values<float>().data();
  float* out = result.mutable_values<float>().data();
  std::vector<float> narrowed(shape[1] * width);
  for (Int c = 0; c < shape[0]; ++c) {
    for (Int y = 0; y < shape[1]; ++y, row += shape[2]) {
      for (Int x = 0; x < width; ++x) narrowed[y * width + x] = across[x](row, 1);
    }
    const auto [mean, deviation] = shape[0] == 1 ? kGrey : kColour[c];
    for (const Filter& filter : down) {
      for (Int x = 0; x < width; ++x) *out++ = (filter(&narrowed[x], width) - mean) / deviation;
    }
  }
  return result;
}

}  // namespace faltung
