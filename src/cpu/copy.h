// Copying between strided arrays.
#pragma once

#include "cpu/threads.h"
#include "ops/movement.h"

namespace faltung::cpu {

/// One axis of a copy, with its strides in elements.
struct CopyAxis {
  Int size, from, to;
};

/// Copies a matrix of elements of `item` bytes on the calling thread.
void copy_matrix(Int item, const void* from, void* to, CopyAxis a, CopyAxis b);

template <class T>
void copy_matrix(const T* from, T* to, CopyAxis a, CopyAxis b) {
  copy_matrix(sizeof(T), from, to, a, b);
}

/// Drops the axes of size 1, and merges neighbours that every one of the arrays walks as one.
void merge_axes(Extents& shape, std::vector<Extents>& strides);

/// The strides of an array with this pitch, as in Placement.
inline Extents pitched_strides(Extents shape, Int pitch) {
  shape.back() = std::max(shape.back(), pitch);
  return compact_strides(shape);
}

/// Where each row, or each matrix, of a view starts.
class Starts {
 public:
  /// They are `inner_axes` axes each.
  Starts(const Strided& view, int inner_axes);

  Int operator[](Int i) const {
    Int start = offset_;
    for (std::size_t axis = shape_.size() - 1; axis > 0; i /= shape_[axis--])
      start += i % shape_[axis] * strides_[axis];
    return start + i * strides_[0];
  }

 private:
  Int offset_;
  Extents shape_, strides_;
};

/// A copy of any rank, as matrices that threads share.
class StridedCopy {
 public:
  StridedCopy(Int item, Extents shape, const Extents& from_strides, const Extents& to_strides);
  void operator()(const Threads& threads, const std::byte* from, std::byte* to) const;

 private:
  Int item_;
  std::vector<CopyAxis> outer_;
  CopyAxis rows_{1, 0, 0}, columns_{1, 0, 0};
};

}  // namespace faltung::cpu
