// What the kernels share. Highway includes this once for each instruction set.
#if defined(FALTUNG_SIMD_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FALTUNG_SIMD_VECTOR_INL_H
#undef FALTUNG_SIMD_VECTOR_INL_H
#else
#define FALTUNG_SIMD_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "cpu/simd/kernels.h"

// A lambda that is called from more than one place is not inlined unless it says so.
#define FALTUNG_INLINE __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace faltung::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
constexpr Int kLanes = hn::MaxLanes(hn::ScalableTag<T>());

/// Whether today's CPUs run this target. The others get fewer special cases, to shorten the build.
constexpr bool kCurrentTarget = HWY_TARGET <= HWY_AVX2 || HWY_TARGET == HWY_NEON;

template <int N>
using Constant = std::integral_constant<int, N>;

template <class D, class T>
HWY_INLINE hn::Vec<D> load(D d, const T* from) {
  return hn::LoadU(d, from);
}
template <class D, class T>
HWY_INLINE void store(hn::Vec<D> v, D d, T* to) {
  hn::StoreU(v, d, to);
}

#if HWY_TARGET <= HWY_AVX2
/// Stands for a whole vector, of which `load` and `store` touch only the first lanes.
template <class T>
struct Tail : hn::ScalableTag<T> {
  hn::Mask<hn::ScalableTag<T>> mask;

  static HWY_INLINE Tail of(Int lanes) { return {{}, hn::FirstN(hn::ScalableTag<T>(), lanes)}; }
};
template <class T>
HWY_INLINE auto load(Tail<T> d, const T* from) {
  return hn::MaskedLoad(d.mask, hn::ScalableTag<T>(), from);
}
template <class T>
HWY_INLINE void store(hn::Vec<hn::ScalableTag<T>> v, Tail<T> d, T* to) {
  hn::BlendedStore(v, d.mask, hn::ScalableTag<T>(), to);
}
#endif

/// Calls f(d, i) for whole vectors while they fit in `count`, and then for the rest. With `load`
/// and `store`, f so touches no memory past an array's end.
template <class T, class F>
HWY_INLINE void for_each_vector(Int count, const F& f) {
  Int i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) f(hn::ScalableTag<T>(), i);
#if HWY_TARGET <= HWY_AVX3
  if (i < count) f(Tail<T>::of(count - i), i);
#else
  // AVX2 has masked stores too, but AMD's are ten times slower than plain ones.
  if constexpr (kLanes<T> > 4) {
    for (; i + 4 <= count; i += 4) f(hn::CappedTag<T, 4>(), i);
  }
  for (; i < count; ++i) f(hn::CappedTag<T, 1>(), i);
#endif
}

/// Calls f(d, i) for whole vectors while they fit in `count`, then for ever smaller ones down to
/// four lanes, and then for single elements. It needs no masks, which AVX2 lacks for narrow types.
template <class T, Int Lanes = kLanes<T>, class F>
HWY_INLINE void for_each_piece(Int count, const F& f, Int i = 0) {
  for (; i + Lanes <= count; i += Lanes) f(hn::CappedTag<T, Lanes>(), i);
  if constexpr (Lanes > 1) for_each_piece<T, (Lanes > 4 ? Lanes / 2 : 1)>(count, f, i);
}

/// Calls f(i, lanes) for whole vectors of floats while they fit in `count`, and once for the rest.
template <class F>
HWY_INLINE void for_each_part(Int count, const F& f) {
  Int i = 0;
  for (; i + kLanes<float> <= count; i += kLanes<float>) f(i, kLanes<float>);
  if (i < count) f(i, count - i);
}

template <class T>
HWY_NOINLINE void copy_lanes(const T* from, Int count, T* to) {
  std::copy_n(from, count, to);
}

/// The first `count` lanes from memory, and zeros. It touches nothing beyond them.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_first(D d, const T* from, Int count) {
  if (count == kLanes<T>) return hn::LoadU(d, from);
#if HWY_TARGET <= HWY_AVX2
  return hn::MaskedLoad(hn::FirstN(d, count), d, from);
#else
  // The masked loads and stores of these targets touch every lane.
  T lanes[kLanes<T>] = {};
  copy_lanes(from, count, lanes);
  return hn::LoadU(d, lanes);
#endif
}

template <class D, class T>
HWY_INLINE void store_first(hn::Vec<D> v, D d, T* to, Int count) {
  if (count == kLanes<T>) return hn::StoreU(v, d, to);
#if HWY_TARGET <= HWY_AVX2
  hn::BlendedStore(v, hn::FirstN(d, count), d, to);
#else
  T lanes[kLanes<T>];
  hn::StoreU(v, d, lanes);
  copy_lanes(lanes, count, to);
#endif
}

// Highway's Min and Max treat NaN differently on each target. These keep it, from either side.
template <class V>
HWY_INLINE V minimum(V a, V b) {
  return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
}
template <class V>
HWY_INLINE V maximum(V a, V b) {
  return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
}

/// v raised to a bound that is not NaN. A NaN in v stays.
template <class V>
HWY_INLINE V at_least(V v, V low) {
#if HWY_TARGET >= HWY_AVX3_DL && HWY_TARGET <= HWY_SSSE3
  return hn::Max(low, v);  // x86 gives the second operand if either is NaN
#else
  return hn::IfThenElse(hn::Lt(v, low), low, v);
#endif
}

/// v limited to bounds that are not NaN. A NaN in v stays.
template <class V>
HWY_INLINE V clamp(V v, V low, V high) {
#if HWY_TARGET >= HWY_AVX3_DL && HWY_TARGET <= HWY_SSSE3
  return hn::Min(high, hn::Max(low, v));
#else
  return hn::IfThenElse(hn::Lt(v, low), low, hn::IfThenElse(hn::Gt(v, high), high, v));
#endif
}

/// Applies the epilogue to a tile of vectors from `column` on, and stores it. Each step is decided
/// once for the whole tile.
template <int Rows, int Vectors, class D, class T>
HWY_INLINE void finish_all(D d, hn::Vec<D> (&tile)[Rows][Vectors], const Output<T>& output,
                           Int column) {
  const Output<T> c = output;
  const Epilogue<T>& e = c.epilogue;
  const auto for_each = [&](const auto& f) FALTUNG_INLINE {
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 8
      for (int j = 0; j < Vectors; ++j)
        f(tile[i][j], c.rows[i], column + j * Int{hn::MaxLanes(D())});
    }
  };
  if (e.addend != nullptr) {
    for_each([&](auto& v, Int row, Int j)
                 FALTUNG_INLINE { v = hn::Add(v, load(d, e.addend + row + j)); });
  }
  if (e.bias != nullptr) {
    for_each([&](auto& v, Int /*row*/, Int j)
                 FALTUNG_INLINE { v = hn::Add(v, load(d, e.bias + j)); });
  }
  if (Rows * Vectors == 1 || e.clamps()) {
    const auto low = hn::Set(d, e.low);
    const auto high = hn::Set(d, e.high);
    for_each([&](auto& v, Int /*row*/, Int /*j*/) FALTUNG_INLINE { v = clamp(v, low, high); });
  }
  for_each([&](auto& v, Int row, Int j) FALTUNG_INLINE { store(v, d, c.data + row + j); });
}

/// The same for one vector of the row that starts at `row`.
template <class D, class T>
HWY_INLINE void finish(D d, hn::Vec<D> v, const Output<T>& c, Int row, Int column) {
  hn::Vec<D> tile[1][1] = {{v}};
  finish_all(d, tile, Output<T>{c.data, &row, c.epilogue}, column);
}

}  // namespace faltung::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
