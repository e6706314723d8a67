// Shrinking an image by a whole factor, without holding all of it.
#include <algorithm>

#include "graph/indexing.h"
#include "io/raster.h"

namespace faltung::io {

Int shrink_factor(Int height, Int width, Int min_side) {
  return min_side > 0 ? std::max<Int>(std::min(height, width) / min_side, 1) : 1;
}

Shrinker::Shrinker(const Extents& shape, Int factor)
    : shape_(shape),
      factor_(factor),
      samples_(Tensor::empty(DType::uint8, {ceil_div(shape[0], factor), ceil_div(shape[1], factor),
                                            shape[2], shape[3]})),
      sums_(samples_.shape()[1] * shape[2]) {}

void Shrinker::add_row(const std::uint8_t* row) {
  const Int width = shape_[1], channels = shape_[2], bytes = shape_[3];
  for (Int left = 0, at = 0; left < width; left += factor_, at += channels) {
    for (Int x = left; x < std::min(left + factor_, width); ++x) {
      for (Int c = 0; c < channels; ++c, row += bytes)
        sums_[at + c] += bytes == 1 ? row[0] : row[0] * 256 + row[1];
    }
  }
  const Int y = rows_++;
  if (rows_ % factor_ != 0 && rows_ != shape_[0]) return;

  std::uint8_t* out = &samples_.mutable_values<std::uint8_t>()[y / factor_ * sums_.size() * bytes];
  for (Int i = 0; i < std::ssize(sums_); ++i) {
    const Int pixels = (y % factor_ + 1) * std::min(factor_, width - i / channels * factor_);
    const std::uint64_t mean = (sums_[i] + pixels / 2) / pixels;
    if (bytes == 2) *out++ = mean >> 8U;
    *out++ = mean & 0xffU;
  }
  std::ranges::fill(sums_, 0);
}

}  // namespace faltung::io
