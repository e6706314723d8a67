// What a detector or a segmenter found in a picture.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "input_image.h"
#include "results.h"

namespace faltung::cli {

struct Box {
  Int index;
  double score;
  std::array<double, 4> corners;  ///< left, top, right and bottom, in the picture's pixels
};

struct Findings {
  std::optional<std::vector<Box>> boxes{};  ///< the best first
  /// int32 (height, width): each pixel's class, or kNoClass.
  Tensor mask{};
};
constexpr std::int32_t kNoClass = -1;

/// How a picture lies in the model's input.
struct Frame {
  Int height, width;  ///< of the picture
  std::array<Int, 2> input;
  ImagePlacement place;
  bool channels_last;
};

struct DetectorOptions {
  double confidence = 0.25, iou = 0.7;
  Int classes = 0;  ///< 0 if there are no labels to tell
  /// Whether the metadata says that the model suppresses boxes itself.
  bool is_end_to_end = false;
};

/// Reads outputs in one of Ultralytics' layouts. If one holds mask prototypes, it gives a mask too.
Findings find_boxes(const std::vector<Result>& outputs, const Frame& frame,
                    const DetectorOptions& options);
/// Whether the outputs are boxes and mask prototypes, and not a map of scores.
bool has_instances(const std::vector<Result>& outputs);
/// The mask of an output that has scores or classes for each pixel. `labels` is their number, or 0.
Tensor find_mask(const Result& output, const Frame& frame, Int labels);
std::map<Int, Int> pixels_by_class(const Tensor& mask);
/// Gives the box's class to those of its pixels where `logits`, a (height, width) map, is positive.
void paint_instance(Tensor& mask, const Box& box, const Tensor& logits, const Frame& frame);

}  // namespace faltung::cli
