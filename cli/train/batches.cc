#include "train/batches.h"

#include <faltung/io.h>

#include <algorithm>
#include <array>

#include "train/draws.h"
#include "train/parallel.h"

namespace faltung::cli {
namespace {

/// The share of the resized image that preprocess_imagenet keeps: 224 of 256.
constexpr double kCropShare = 0.875;

/// The image, mirrored half of the time, and moved so that the centre crop of preprocess_imagenet
/// falls anywhere within it. Training thus sees objects at the scale at which inference will.
Tensor augment(const Tensor& image, const std::array<Int, 2>& crop, Draws draws, bool may_mirror) {
  const Int height = image.shape()[1];
  const Int width = image.shape()[2];
  const double pixel =
      kCropShare * std::min(1.0 * height / crop[0], 1.0 * width / crop[1]);  // of the crop
  const auto shift = [&](Int size, Int kept) {
    const auto margin = static_cast<Int>((size - pixel * kept) / 2);
    return draws.between(-margin, margin);
  };
  const Int down = shift(height, crop[0]);
  const Int across = shift(width, crop[1]);
  const bool mirror = may_mirror && draws.between(0, 1) == 1;

  Tensor moved = Tensor::empty(DType::float32, image.shape());
  float* out = moved.mutable_values<float>().data();
  for (Int c = 0; c < image.shape()[0]; ++c) {
    for (Int y = 0; y < height; ++y, out += width) {
      const Int row = c * height + std::clamp<Int>(y + down, 0, height - 1);
      const float* in = &image.values<float>()[row * width];
      for (Int x = 0; x < width; ++x) out[x] = in[std::clamp<Int>(x + across, 0, width - 1)];
      if (mirror) std::reverse(out, out + width);
    }
  }
  return moved;
}

}  // namespace

Batch Batches::training(Int epoch, Int first, Int count) {
  const Int size = std::ssize(data_.training);
  if (std::exchange(epoch_, epoch) != epoch)
    order_ = Draws{recipe_.seed, kOrder, epoch}.permutation(size);
  Batch batch = empty(count);
  in_parallel(count, threads_, [&](Int row) {
    const Example& example = data_.training[order_[(first + row) % size]];
    const Tensor image = load(example);
    const Draws draws{recipe_.seed, kAugmentation, epoch, first + row};
    store(batch, row, augment(image, layout_.crop(), draws, recipe_.mirror), example.label);
  });
  return batch;
}

Batch Batches::plain(const std::vector<Example>& examples, Int first, Int count) const {
  Batch batch = empty(count);
  in_parallel(count, threads_, [&](Int row) {
    const Example& example = examples[(first + row) % std::ssize(examples)];
    store(batch, row, load(example), example.label);
  });
  return batch;
}

Tensor Batches::load(const Example& example) const {
  return load_image(example.path, layout_.channels(),
                    recipe_.is_first ? 0 : side_needed(layout_.crop()));
}

Batch Batches::empty(Int count) const {
  return {Tensor::empty(DType::float32, layout_.batch_shape(count)),
          Tensor::empty(DType::int64, {count})};
}

void Batches::store(Batch& batch, Int row, const Tensor& image, Int label) const {
  const auto [height, width] = layout_.crop();
  const Tensor pixels = layout_.arrange(preprocess_imagenet(image, height, width));
  std::ranges::copy(pixels.values<float>(),
                    &batch.images.mutable_values<float>()[row * pixels.size()]);
  batch.labels.mutable_values<Int>()[row] = label;
}

}  // namespace faltung::cli
