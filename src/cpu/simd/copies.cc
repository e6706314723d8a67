// Copying matrices of 4-byte elements.
#include "cpu/simd/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/copies.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace faltung::simd::HWY_NAMESPACE {
namespace {

void copy(const float* from, Int from_pitch, float* to, Int to_pitch, Int rows, Int columns) {
  for (Int i = 0; i < rows; ++i, from += from_pitch, to += to_pitch) {
    for_each_vector<float>(columns, [&](auto d, Int j) FALTUNG_INLINE {
      auto v = load(d, from + j);
      asm("" ::: "memory");  // or the compiler calls memcpy, which is slow on a short row
      store(v, d, to + j);
    });
  }
}

void repeat(const float* from, Int from_pitch, float* to, Int to_pitch, Int rows, Int columns) {
  for (Int i = 0; i < rows; ++i, from += from_pitch, to += to_pitch) {
    float value = 0;
    hwy::CopyBytes<sizeof value>(from, &value);
    for_each_vector<float>(
        columns, [&](auto d, Int j) FALTUNG_INLINE { store(hn::Set(d, value), d, to + j); });
  }
}

#if HWY_TARGET != HWY_SCALAR
/// Four columns of as many rows as D has lanes, which is 4 or 8.
template <class D>
HWY_INLINE void transpose_block(D d, const float* from, Int from_pitch, float* to, Int to_pitch) {
  const hn::Full128<float> four;
  hn::Vec<D> v[4];
  for (int k = 0; k < 4; ++k) {
    if constexpr (hn::MaxLanes(D()) == 4) {
      v[k] = hn::LoadU(four, from + k * from_pitch);
    } else {
      v[k] = hn::Combine(d, hn::LoadU(four, from + (k + 4) * from_pitch),
                         hn::LoadU(four, from + k * from_pitch));
    }
  }
  const auto low02 = hn::InterleaveLower(d, v[0], v[2]);
  const auto low13 = hn::InterleaveLower(d, v[1], v[3]);
  const auto high02 = hn::InterleaveUpper(d, v[0], v[2]);
  const auto high13 = hn::InterleaveUpper(d, v[1], v[3]);
  hn::StoreU(hn::InterleaveLower(d, low02, low13), d, to);
  hn::StoreU(hn::InterleaveUpper(d, low02, low13), d, to + to_pitch);
  hn::StoreU(hn::InterleaveLower(d, high02, high13), d, to + 2 * to_pitch);
  hn::StoreU(hn::InterleaveUpper(d, high02, high13), d, to + 3 * to_pitch);
}

/// The last block of each axis overlaps the one before. The side with the longer pitch is read or
/// written along its rows, since rows far apart tend to share a cache set.
template <class D>
HWY_INLINE void transpose_blocks(D d, const float* from, Int from_pitch, float* to, Int to_pitch,
                                 Int rows, Int columns) {
  constexpr Int kHeight = hn::MaxLanes(D());
  const auto block = [&](Int i, Int j) FALTUNG_INLINE {
    i = std::min(i, rows - kHeight);
    j = std::min(j, columns - 4);
    transpose_block(d, from + i * from_pitch + j, from_pitch, to + j * to_pitch + i, to_pitch);
  };
  // The hardware does not follow so many short runs. Each block fetches its share of what lies
  // ahead.
  const auto fetch = [](const float* data, Int pitch, Int row, Int count) FALTUNG_INLINE {
    constexpr Int kAhead = 96;
    for (Int k = 0; k < count; ++k) __builtin_prefetch(data + (row + k) * pitch + kAhead, 0, 2);
  };
  constexpr Int kShare = kHeight / 4;
  if (from_pitch >= to_pitch) {
    for (Int i = 0; i < rows; i += kHeight) {
      for (Int j = 0; j < columns; j += 4) {
        fetch(from + j, from_pitch, i + j / 4 * kShare % kHeight, kShare);
        block(i, j);
      }
    }
  } else {
    for (Int j = 0; j < columns; j += 4) {
      for (Int i = 0; i < rows; i += kHeight) {
        fetch(to + i, to_pitch, j + i / 4 % 4, kShare);
        block(i, j);
      }
    }
  }
}
#endif

void transpose(const float* from, Int from_pitch, float* to, Int to_pitch, Int rows, Int columns) {
  Int done = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::CappedTag<float, 8> d;
  constexpr Int kStep = hn::MaxLanes(d);
  if (rows >= 4 && columns >= 4) {
    if (rows >= kStep) return transpose_blocks(d, from, from_pitch, to, to_pitch, rows, columns);
    return transpose_blocks(hn::Full128<float>(), from, from_pitch, to, to_pitch, rows, columns);
  }
  // The three planes of an image.
  for (; rows == 3 && to_pitch == 3 && done + kStep <= columns; done += kStep) {
    hn::StoreInterleaved3(hn::LoadU(d, from + done), hn::LoadU(d, from + from_pitch + done),
                          hn::LoadU(d, from + 2 * from_pitch + done), d, to + 3 * done);
  }
#endif
  const auto element = [&](Int i, Int j) FALTUNG_INLINE {
    hwy::CopyBytes<sizeof(float)>(from + i * from_pitch + j, to + j * to_pitch + i);
  };
  for (Int j = done; j < columns && rows > columns; ++j) {
    for (Int i = 0; i < rows; ++i) element(i, j);
  }
  for (Int i = 0; i < rows && rows <= columns; ++i) {
    for (Int j = done; j < columns; ++j) element(i, j);
  }
}

Copies find_copies() { return {copy, repeat, transpose}; }

}  // namespace
}  // namespace faltung::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faltung::simd {

HWY_EXPORT(find_copies);
Copies copies() { return HWY_DYNAMIC_DISPATCH(find_copies)(); }

}  // namespace faltung::simd
#endif
