// Copying between strided arrays.
#pragma once

#include "cpu/threads.h"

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
