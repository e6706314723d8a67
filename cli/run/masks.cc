// From a model's maps of scores to a class for each pixel of the picture.
#include <algorithm>
#include <cmath>

#include "run/findings.h"

namespace faltung::cli {
namespace {

/// Where a pixel of the picture lies on one axis of a map: between two positions.
struct Between {
  Int before, after;
  float share;   ///< of the way to `after`
  bool is_seen;  ///< false if a crop left it out
};

std::vector<Between> locate(Int pixels, Int start, Int scaled, Int input, Int map) {
  std::vector<Between> result;
  for (Int i = 0; i < pixels; ++i) {
    const double in_input = start + (i + 0.5) * scaled / pixels;
    const double at = std::clamp(in_input * map / input - 0.5, 0.0, map - 1.0);
    const auto before = static_cast<Int>(at);
    result.push_back({before, std::min(before + 1, map - 1), static_cast<float>(at - before),
                      in_input >= 0 && in_input < input});
  }
  return result;
}

/// Reads maps of one size at the picture's pixels.
struct Sampler {
  Int width;
  std::vector<Between> rows, columns;

  Sampler(const Frame& frame, Int height, Int width)
      : width(width),
        rows(locate(frame.height, frame.place.top, frame.place.height, frame.input[0], height)),
        columns(locate(frame.width, frame.place.left, frame.place.width, frame.input[1], width)) {}

  std::array<Int, 4> neighbours(Int y, Int x) const {
    const Int above = rows[y].before * width, below = rows[y].after * width;
    return {above + columns[x].before, above + columns[x].after, below + columns[x].before,
            below + columns[x].after};
  }
  Int nearest(Int y, Int x) const {
    return neighbours(y, x)[(rows[y].share < 0.5 ? 0 : 2) + (columns[x].share < 0.5 ? 0 : 1)];
  }
  float linear(const float* map, Int y, Int x) const {
    const auto [a, b, c, d] = neighbours(y, x);
    return std::lerp(std::lerp(map[a], map[b], columns[x].share),
                     std::lerp(map[c], map[d], columns[x].share), rows[y].share);
  }
};

/// As (channels, height, width).
Tensor maps_of(const Result& output, bool channels_last) {
  Extents shape = output.value.shape();
  if (shape.size() < 3 || shape.size() > 4 || shape[0] != 1 || output.value.size() == 0)
    fail(
        "output \"{}\" ({}) does not have the shape of a segmenter's, such as "
        "[1,classes,height,width]",
        output.name, to_string(output.value));
  const Tensor values = output.value.astype(DType::float32);
  if (shape.size() == 4) shape.erase(shape.begin());
  if (output.value.shape().size() == 3 || !channels_last) return values.part(0, shape);
  constexpr Int kItem = sizeof(float);
  return Tensor::from_strided(values.data(), DType::float32, {shape[2], shape[0], shape[1]},
                              {kItem, shape[1] * shape[2] * kItem, shape[2] * kItem});
}

/// One map is of probabilities if it lies from 0 to 1, and else of logits. A second holds the
/// limit.
Tensor with_background(const Tensor& map) {
  const auto [least, most] = std::ranges::minmax(map.values<float>());
  Tensor both = Tensor::empty(DType::float32, {2, map.shape()[1], map.shape()[2]});
  const std::span<float> values = both.mutable_values<float>();
  std::ranges::fill(values, least >= 0 && most <= 1 ? 0.5F : 0);
  std::ranges::copy(map.values<float>(), values.begin() + map.size());
  return both;
}

template <class Score>
std::int32_t best_class(Int classes, const Score& score) {
  std::int32_t best = 0;
  for (std::int32_t c = 1; c < classes; ++c) best = score(c) > score(best) ? c : best;
  return best;
}

}  // namespace

Tensor find_mask(const Result& output, const Frame& frame, Int labels) {
  Tensor maps = maps_of(output, frame.channels_last);
  const bool holds_ids = !is_float(output.value.dtype()) && maps.shape()[0] == 1;
  if (!holds_ids && maps.shape()[0] == 1) maps = with_background(maps);
  const Int classes = maps.shape()[0], area = maps.size() / classes;
  if (!holds_ids && labels != 0 && labels != classes)
    fail("there are {} labels, but output \"{}\" has {} classes, the background included", labels,
         output.name, classes);
  const float* scores = maps.values<float>().data();
  std::vector<std::int32_t> coarse(area);
  for (Int i = 0; i < area; ++i)
    coarse[i] = holds_ids ? static_cast<std::int32_t>(scores[i])
                          : best_class(classes, [&](Int c) { return scores[c * area + i]; });

  const Sampler sampler(frame, maps.shape()[1], maps.shape()[2]);
  Tensor mask = Tensor::empty(DType::int32, {frame.height, frame.width});
  std::int32_t* out = mask.mutable_values<std::int32_t>().data();
  for (Int y = 0; y < frame.height; ++y) {
    for (Int x = 0; x < frame.width; ++x, ++out) {
      *out = coarse[sampler.nearest(y, x)];
      // Between four positions that agree, interpolating the scores would change nothing.
      if (!holds_ids &&
          !std::ranges::all_of(sampler.neighbours(y, x), [&](Int i) { return coarse[i] == *out; }))
        *out = best_class(classes, [&](Int c) { return sampler.linear(scores + c * area, y, x); });
      if (!sampler.rows[y].is_seen || !sampler.columns[x].is_seen) *out = kNoClass;
    }
  }
  return mask;
}

std::map<Int, Int> pixels_by_class(const Tensor& mask) {
  std::map<Int, Int> counts;
  const std::span<const std::int32_t> pixels = mask.values<std::int32_t>();
  for (auto run = pixels.begin(); run != pixels.end();) {
    const auto end =
        std::find_if(run, pixels.end(), [&](std::int32_t each) { return each != *run; });
    counts[*run] += end - run;
    run = end;
  }
  counts.erase(kNoClass);
  return counts;
}

void paint_instance(Tensor& mask, const Box& box, const Tensor& logits, const Frame& frame) {
  const Sampler sampler(frame, logits.shape()[0], logits.shape()[1]);
  const std::span<std::int32_t> pixels = mask.mutable_values<std::int32_t>();
  const float* map = logits.values<float>().data();
  const auto [left, top, right, bottom] = box.corners;
  for (Int y = std::llround(top); y < std::llround(bottom); ++y) {
    for (Int x = std::llround(left); x < std::llround(right); ++x) {
      if (sampler.linear(map, y, x) > 0)
        pixels[y * frame.width + x] = static_cast<std::int32_t>(box.index);
    }
  }
}

}  // namespace faltung::cli
