#include "cpu/copy.h"

#include <cstring>

#include "cpu/kernels.h"
#include "cpu/simd/bytes.h"

namespace faltung::cpu {
namespace {

// A block of 64 x 64 floats is 16 kB, so both sides of a transposition stay in L1.
constexpr Int kBlock = 64;
// Longer rows are left to memcpy.
constexpr Int kShortCopy = 256;

template <class Bits>
void copy_elements(const void* source, void* target, CopyAxis outer, CopyAxis inner) {
  using Word [[gnu::may_alias]] = Bits;
  for (Int i = 0; i < outer.size; ++i) {
    const Word* from = static_cast<const Word*>(source) + i * outer.from;
    Word* to = static_cast<Word*>(target) + i * outer.to;
    if (inner.from == 1 && inner.to == 1) {
      std::memcpy(to, from, inner.size * sizeof(Bits));
    } else if (inner.from == 0 && inner.to == 1 && sizeof(Bits) == 1) {
      std::memset(to, static_cast<int>(*from), inner.size);
    } else if (inner.from == 0 && inner.to == 1) {
      const Bits value = *from;
      for (Int j = 0; j < inner.size; ++j) to[j] = value;
    } else {
      for (Int j = 0; j < inner.size; ++j) to[j * inner.to] = from[j * inner.from];
    }
  }
}

/// `read` is contiguous in the source and `written` in the target.
void transpose(const float* from, float* to, CopyAxis read, CopyAxis written) {
  const simd::Copies::Copy block = simd::copies().transpose;
  // Memory is fastest in long runs of few rows, so blocks are long on the side with the longer
  // pitch.
  constexpr Int kShort = 16;
  constexpr Int kLong = kBlock * kBlock / kShort;
  const Int rows = written.from >= read.to ? kShort : kLong;
  const Int columns = kShort * kLong / rows;
  const auto at = [&](Int i, Int j) {
    block(from + i * written.from + j, written.from, to + j * read.to + i, read.to,
          std::min(rows, written.size - i), std::min(columns, read.size - j));
  };
  for (Int outer = 0; outer < (rows == kShort ? written : read).size; outer += kShort) {
    for (Int inner = 0; inner < (rows == kShort ? read : written).size; inner += kLong)
      rows == kShort ? at(outer, inner) : at(inner, outer);
  }
}

}  // namespace

void copy_matrix(Int item, const void* from, void* to, CopyAxis a, CopyAxis b) {
  if (a.size <= 0 || b.size <= 0) return;
  if (b.size == 1 || (a.size > 1 && std::abs(a.to) < std::abs(b.to))) std::swap(a, b);
  if (a.from == b.size * b.from && a.to == b.size * b.to) b.size *= std::exchange(a.size, 1);
  if (item == 4 && a.from == 1 && b.to == 1 && b.from > 1 && a.size > 1) {
    transpose(static_cast<const float*>(from), static_cast<float*>(to), a, b);
    return;
  }
  if (item == 4 && b.to == 1 && b.size >= 4 &&
      (b.from == 0 || (b.from == 1 && b.size <= kShortCopy))) {
    const simd::Copies copies = simd::copies();
    (b.from == 0 ? copies.repeat : copies.copy)(static_cast<const float*>(from), a.from,
                                                static_cast<float*>(to), a.to, a.size, b.size);
    return;
  }
  if (item == 1 && a.from == 1 && b.to == 1 && b.from > 1 && a.size >= 16) {
    simd::byte_loops().transpose(static_cast<const std::uint8_t*>(from), b.from,
                                 static_cast<std::uint8_t*>(to), a.to, b.size, a.size);
    return;
  }
  if (item == 1 && b.from == 1 && b.to == 1 && b.size >= 8 && b.size <= kShortCopy) {
    simd::byte_loops().copy(static_cast<const std::uint8_t*>(from), a.from,
                            static_cast<std::uint8_t*>(to), a.to, a.size, b.size);
    return;
  }
  // A handful of elements is not worth an inner loop.
  if (b.size < 4 && a.size > b.size) std::swap(a, b);
  switch (item) {
    case 1: copy_elements<std::uint8_t>(from, to, a, b); break;
    case 2: copy_elements<std::uint16_t>(from, to, a, b); break;
    case 4: copy_elements<std::uint32_t>(from, to, a, b); break;
    default: copy_elements<std::uint64_t>(from, to, a, b);
  }
}

void merge_axes(Extents& shape, std::vector<Extents>& strides) {
  std::size_t kept = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    const bool merges = kept > 0 && std::ranges::all_of(strides, [&](const Extents& s) {
                          return s[kept - 1] == s[axis] * shape[axis];
                        });
    const Int size = shape[axis] * (merges ? shape[--kept] : 1);
    for (Extents& s : strides) s[kept] = s[axis];
    shape[kept++] = size;
  }
  shape.resize(kept);
  for (Extents& s : strides) s.resize(kept);
}

Starts::Starts(const Strided& view, int inner_axes)
    : offset_(view.offset), shape_(view.shape.begin(), view.shape.end() - inner_axes) {
  std::vector<Extents> strides = {view.strides};
  merge_axes(shape_, strides);
  strides_ = strides[0];
  if (shape_.empty()) shape_ = strides_ = {1};
}

StridedCopy::StridedCopy(Int item, Extents shape, const Extents& from_strides,
                         const Extents& to_strides)
    : item_(item) {
  std::vector<Extents> strides = {from_strides, to_strides};
  merge_axes(shape, strides);
  for (std::size_t i = 0; i < shape.size(); ++i)
    outer_.push_back({shape[i], strides[0][i], strides[1][i]});
  if (outer_.empty()) return;
  columns_ = outer_.back();
  outer_.pop_back();
  if (outer_.empty()) return;
  // The other axis of the matrix is the one along which the source is contiguous, if any is.
  auto rows = std::ranges::find(outer_, 1, &CopyAxis::from);
  if (rows == outer_.end()) --rows;
  rows_ = *rows;
  outer_.erase(rows);
}

void StridedCopy::operator()(const Threads& threads, const std::byte* from, std::byte* to) const {
  if (rows_.size == 0 || columns_.size == 0) return;
  const Int least_rows = columns_.from == 1 ? 1 : std::min(rows_.size, kBlock);
  const Int width = std::min(columns_.size, Threads::kTaskElements / least_rows);
  const Int height = std::min(rows_.size, Threads::kTaskElements / width);
  const Int across = ceil_div(columns_.size, width);
  const Int down = ceil_div(rows_.size, height);
  Int blocks = across * down;
  for (const CopyAxis& axis : outer_) blocks *= axis.size;
  threads.for_runs(blocks, width * height, [&](Int begin, Int end) {
    for (Int block = begin; block < end; ++block) {
      const Int column = block % across * width;
      const Int row = block / across % down * height;
      Int source = row * rows_.from + column * columns_.from;
      Int target = row * rows_.to + column * columns_.to;
      Int rest = block / across / down;
      for (auto axis = outer_.rbegin(); axis != outer_.rend(); rest /= axis++->size) {
        source += rest % axis->size * axis->from;
        target += rest % axis->size * axis->to;
      }
      copy_matrix(item_, from + source * item_, to + target * item_,
                  {std::min(height, rows_.size - row), rows_.from, rows_.to},
                  {std::min(width, columns_.size - column), columns_.from, columns_.to});
    }
  });
}

}  // namespace faltung::cpu
