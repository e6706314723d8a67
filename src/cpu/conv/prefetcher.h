// Fetching memory ahead while a long computation runs from the cache.
#pragma once

#include "cpu/conv/geometry.h"

namespace faltung::cpu {

/// Fetches the rows of a channels-last grid into the cache, a little at each step. Null data is
/// skipped.
class Prefetcher {
 public:
  Prefetcher(const float* data, const Grid& grid, Int steps)
      : data_(data),
        grid_(grid),
        length_((grid.size[kWidth] - 1) * grid.stride[kWidth] + grid.channels),
        rows_(data != nullptr && grid.pixels() > 0 ? grid.pixels() / grid.size[kWidth] : 0),
        share_(ceil_div(rows_ * length_, steps)) {}

  void step() {
    for (Int left = share_; left > 0 && rows_ > 0;) {
      const float* row = data_ + grid_.at(at_);
      const Int end = std::min(length_, done_ + left);
      left -= end - done_;
      for (; done_ < end; done_ += 16) __builtin_prefetch(row + done_, 0, 2);
      if (done_ < length_) return;
      done_ = 0;
      --rows_;
      for (int axis = kHeight; axis >= 0 && ++at_[axis] == grid_.size[axis]; --axis) at_[axis] = 0;
    }
  }

 private:
  const float* data_;
  Grid grid_;
  Int length_, rows_, share_;
  Dims at_{};
  Int done_ = 0;
};

}  // namespace faltung::cpu
