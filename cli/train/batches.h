// From image files to the arguments of a training step.
#pragma once

#include <faltung/tensor.h>

#include <utility>
#include <vector>

#include "input_image.h"
#include "train/dataset.h"
#include "train/recipe.h"

namespace faltung::cli {

struct Batch {
  Tensor images;  ///< float32, in the layout of the model's input
  Tensor labels;  ///< int64
};

/// Reads images when they are needed. A batch depends on the seed and its place in the run alone.
class Batches {
 public:
  Batches(const Dataset& data, ImageLayout layout, const Recipe& recipe, int threads)
      : data_(data), layout_(std::move(layout)), recipe_(recipe), threads_(threads) {}

  /// `count` images from position `first` of the epoch's random order, each cropped and flipped at
  /// random. Positions past the end start over, so that every batch is full.
  Batch training(Int epoch, Int first, Int count);
  /// The same for these images: in order, and preprocessed as `faltung run` does.
  Batch plain(const std::vector<Example>& examples, Int first, Int count) const;
  const ImageLayout& layout() const { return layout_; }

 private:
  Tensor load(const Example& example) const;
  Batch empty(Int count) const;
  void store(Batch& batch, Int row, const Tensor& image, Int label) const;

  const Dataset& data_;
  ImageLayout layout_;
  Recipe recipe_;
  int threads_;
  Int epoch_ = -1;
  std::vector<Int> order_;  ///< of epoch_
};

}  // namespace faltung::cli
