// Products of few rows with Planes, whose pixels are in the lanes.
#include <algorithm>
#include <array>

#include "cpu/simd/kernels.h"
#include "graph/indexing.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/planar_products.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/tile-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace faltung::simd::HWY_NAMESPACE {
namespace {

/// A source of rows of B: some vectors of a run of terms of Planes.
template <class T, int Columns>
struct InPlace {
  using Product = MultiplyAdd;

  const Int* next;
  std::array<const T*, Columns> vectors;
  const T* row_bias;

  HWY_INLINE void fetch_ahead(Int /*rows*/) {}

  template <int Vectors, class D>
  HWY_INLINE void load_row(D d, hn::Vec<D>* row) {
    const Int term = *next++;
    for (int j = 0; j < Vectors; ++j) row[j] = hn::LoadU(d, vectors[j] + term);
  }
  HWY_INLINE const Int* after(Int rows, int /*vectors*/) const { return next + rows; }
  template <class D>
  HWY_INLINE hn::Vec<D> adjust(D d, hn::Vec<D> sum, int row, int /*vector*/) const {
    return row_bias != nullptr ? hn::Add(sum, hn::Set(d, row_bias[row])) : sum;
  }
};

/// Calls f(first, rows, columns) for even runs of up to four rows. The last two are constants: a
/// tile of fewer rows is wider, so that it still has eight sums or more.
template <class F>
HWY_INLINE void for_each_short_tile(Int rows, const F& f) {
  const Int tiles = ceil_div(rows, 4);
  for (Int t = 0; t < tiles; ++t) {
    const Int first = rows * t / tiles;
    switch (rows * (t + 1) / tiles - first) {
      case 1: f(first, Constant<1>(), Constant<8>()); break;
      case 2: f(first, Constant<2>(), Constant<4>()); break;
      case 3: f(first, Constant<3>(), Constant<3>()); break;
      default: f(first, Constant<4>(), Constant<3>());
    }
  }
}

template <class T>
void gemm_planes(const T* a, Int rows, Int pitch, const Planes<T>& x, const Output<T>& c) {
  const Output<T> unbiased{
      c.data, c.rows, {nullptr, c.epilogue.addend, c.epilogue.low, c.epilogue.high}};
  for_each_short_tile(rows, [&](Int first, auto height, auto width) FALTUNG_INLINE {
    const T* starts[height];
    for (int i = 0; i < height; ++i) starts[i] = a + (first + i) * pitch;
    for (Int v = 0; v < x.vector_count; v += width) {
      InPlace<T, width> b{};
      for (int j = 0; j < width; ++j) b.vectors[j] = x.data + x.vectors[v + j];
      Output<T> part = unbiased.from_column(v * kLanes<T>);
      part.rows += first;
      Int k = 0;
      do {
        const Int depth = std::min(kBlockDepth, x.term_count - k);
        const bool last = k + depth == x.term_count;
        b.next = x.terms + k;
        b.row_bias = last && c.epilogue.bias != nullptr ? c.epilogue.bias + first : nullptr;
        multiply_tiles<T, T, decltype(b), height, width>(
            {starts, nullptr, 0, k, 1, depth > 0 ? 1 : 0, depth, width * kLanes<T>,
             part.for_part(k == 0, last)},
            0, height, b);
        k += depth;
      } while (k < x.term_count);
    }
  });
}

template <class T, int Rows, int Terms>
HWY_NOINLINE void dot_tile(const T* a, Int pitch, const Planes<T>& x, Int term, const T* mask,
                           const Output<T>& c) {
  const hn::ScalableTag<T> d;
  hn::Vec<decltype(d)> sums[Rows][Terms];
  for (auto& row : sums) {
    for (auto& sum : row) sum = hn::Zero(d);
  }
  const T* planes[Terms];
  for (int j = 0; j < Terms; ++j) planes[j] = x.data + x.terms[term + j];
  for (Int v = 0; v < x.vector_count; ++v, a += kLanes<T>, mask += kLanes<T>) {
    hn::Vec<decltype(d)> values[Terms];
    for (int j = 0; j < Terms; ++j)
      values[j] = hn::And(hn::LoadU(d, planes[j] + x.vectors[v]), hn::LoadU(d, mask));
    for (int i = 0; i < Rows; ++i) {
      const auto factor = hn::LoadU(d, a + i * pitch);
      for (int j = 0; j < Terms; ++j) sums[i][j] = hn::MulAdd(factor, values[j], sums[i][j]);
    }
  }
  T totals[Rows][Terms];
#pragma GCC unroll 4
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 8
    for (int j = 0; j < Terms; ++j) totals[i][j] = hn::GetLane(hn::SumOfLanes(d, sums[i][j]));
  }
  for (int i = 0; i < Rows; ++i)
    finish_row(totals[i], std::min<Int>(Terms, x.term_count - term), c, c.rows[i] + term);
}

template <class T>
void dot_planes(const T* a, Int rows, Int pitch, const Planes<T>& x, const T* mask,
                const Output<T>& c) {
  for_each_short_tile(rows, [&](Int first, auto height, auto width) FALTUNG_INLINE {
    for (Int term = 0; term < x.term_count; term += width) {
      dot_tile<T, height, width>(a + first * pitch, pitch, x, term, mask,
                                 {c.data, c.rows + first, c.epilogue});
    }
  });
}

PlanarProducts<float> float_planar() { return {gemm_planes<float>, dot_planes<float>}; }
PlanarProducts<double> double_planar() { return {gemm_planes<double>, dot_planes<double>}; }

}  // namespace
}  // namespace faltung::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faltung::simd {

HWY_EXPORT(float_planar);
HWY_EXPORT(double_planar);

template <>
PlanarProducts<float> planar_products() {
  return HWY_DYNAMIC_DISPATCH(float_planar)();
}

template <>
PlanarProducts<double> planar_products() {
  return HWY_DYNAMIC_DISPATCH(double_planar)();
}

}  // namespace faltung::simd
#endif
