#include "cpu/simd/softmax.h"

#include <cmath>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/softmax.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace faltung::simd::HWY_NAMESPACE {
namespace {

constexpr Int kWidth = kLanes<float>;
constexpr hn::ScalableTag<float> d;
using V = hn::Vec<decltype(d)>;

/// Joins term(i) for every i below `count`, in four chains so that none waits for the last.
template <bool Largest, class F>
HWY_INLINE V fold(Int count, V start, const F& term) {
  const auto join = [](V a, V b) FALTUNG_INLINE { return Largest ? hn::Max(a, b) : hn::Add(a, b); };
  V chains[4] = {start, start, start, start};
  Int i = 0;
  for (; i + 4 <= count; i += 4) {
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) chains[k] = join(chains[k], term(i + k));
  }
#pragma GCC unroll 1
  for (; i < count; ++i) chains[0] = join(chains[0], term(i));
  return join(join(chains[0], chains[1]), join(chains[2], chains[3]));
}

template <class F>
HWY_INLINE V sum_of(Int count, const F& term) {
  return fold<false>(count, hn::Zero(d), term);
}

/// It may pass over a NaN, which then shows in its weight.
HWY_INLINE V largest(const float* x, Int rows, Int pitch, Int lanes, V start) {
  return fold<true>(rows, start,
                    [&](Int i) FALTUNG_INLINE { return load_first(d, x + i * pitch, lanes); });
}

/// Stores exp(x - top) for one vector of each row, and returns their sum.
HWY_INLINE V weigh(const float* x, float* y, Int rows, Int pitch, Int lanes, V top) {
  return sum_of(rows, [&](Int i) FALTUNG_INLINE {
    const V weight = exp_of_negative(d, hn::Sub(load_first(d, x + i * pitch, lanes), top));
    store_first(weight, d, y + i * pitch, lanes);
    return weight;
  });
}

HWY_INLINE void scale(float* y, Int rows, Int pitch, Int lanes, V factor) {
  for (Int i = 0; i < rows * pitch; i += pitch)
    store_first(hn::Mul(load_first(d, y + i, lanes), factor), d, y + i, lanes);
}

void softmax_row(const float* x, float* y, Int count) {
  const Int vectors = count / kWidth;
  const Int whole = vectors * kWidth;
  const V rest = hn::IfThenElse(hn::FirstN(d, count - whole),
                                load_first(d, x + whole, count - whole), hn::Neg(hn::Inf(d)));
  const V top = hn::MaxOfLanes(d, largest(x, vectors, kWidth, kWidth, rest));
  const V rest_weights = exp_of_negative(d, hn::Sub(rest, top));
  // Short sums round little, however long the row is.
  constexpr Int kBlock = 256 * kWidth;
  double total = hn::GetLane(hn::SumOfLanes(d, rest_weights));
  for (Int i = 0; i < whole; i += kBlock) {
    const V part = weigh(x + i, y + i, std::min(kBlock, whole - i) / kWidth, kWidth, kWidth, top);
    total += hn::GetLane(hn::SumOfLanes(d, part));
  }
  const V factor = hn::Set(d, 1 / static_cast<float>(total));
  scale(y, vectors, kWidth, kWidth, factor);
  store_first(hn::Mul(rest_weights, factor), d, y + whole, count - whole);
}

void softmax_columns(const float* x, float* y, Int rows, Int pitch, Int columns) {
  for (Int j = 0; j < columns; j += kWidth) {
    const Int lanes = std::min(kWidth, columns - j);
    const V top = largest(x + j, rows, pitch, lanes, hn::Neg(hn::Inf(d)));
    const V total = weigh(x + j, y + j, rows, pitch, lanes, top);
    scale(y + j, rows, pitch, lanes, hn::Div(hn::Set(d, 1.0F), total));
  }
}

void softmax_step(float* x, Int rows, Int columns, float* tops, float* totals, float* shrinks) {
  for (Int j = 0; j < columns; j += kWidth) {
    const V before = hn::LoadU(d, tops + j);
    const V top = largest(x + j, rows, columns, kWidth, before);
    const V shrink = exp_of_negative(d, hn::Sub(before, top));
    const V added = weigh(x + j, x + j, rows, columns, kWidth, top);
    hn::StoreU(top, d, tops + j);
    hn::StoreU(shrink, d, shrinks + j);
    hn::StoreU(hn::MulAdd(hn::LoadU(d, totals + j), shrink, added), d, totals + j);
  }
}

void scale_columns(float* x, Int rows, Int columns, const float* factors) {
  for (Int j = 0; j < columns; j += kWidth)
    scale(x + j, rows, columns, kWidth, hn::LoadU(d, factors + j));
}

struct RowMoments {
  V sum, mean, squares;
};

/// Each is in every lane.
HWY_INLINE RowMoments row_moments(const float* x, Int count) {
  const Int whole = count / kWidth * kWidth;
  const V rest = load_first(d, x + whole, count - whole);
  const auto total = [&](V of_rest, const auto& f) FALTUNG_INLINE {
    const V sums = sum_of(count / kWidth,
                          [&](Int i) FALTUNG_INLINE { return f(hn::LoadU(d, x + i * kWidth)); });
    return hn::SumOfLanes(d, hn::Add(sums, of_rest));
  };
  const V sum = total(rest, [](V v) FALTUNG_INLINE { return v; });
  const V mean = hn::Div(sum, hn::Set(d, static_cast<float>(count)));
  const auto square = [&](V v)
                          FALTUNG_INLINE { return hn::Mul(hn::Sub(v, mean), hn::Sub(v, mean)); };
  return {sum, mean, total(hn::IfThenElseZero(hn::FirstN(d, count - whole), square(rest)), square)};
}

void normalize(const float* x, const float* scales, const float* biases, float epsilon, float* y,
               Int count) {
  const RowMoments row = row_moments(x, count);
  const float variance = hn::GetLane(row.squares) / static_cast<float>(count);
  const V factor = hn::Set(d, 1 / std::sqrt(variance + epsilon));
  for_each_part(count, [&](Int i, Int lanes) FALTUNG_INLINE {
    const V unit = hn::Mul(hn::Sub(load_first(d, x + i, lanes), row.mean), factor);
    store_first(
        hn::MulAdd(unit, load_first(d, scales + i, lanes), load_first(d, biases + i, lanes)), d,
        y + i, lanes);
  });
}

void moments(const float* x, Int rows, Int pitch, Int columns, float* sums, float* squares) {
  if (pitch == 1) {
    const RowMoments row = row_moments(x, rows);
    *sums = hn::GetLane(row.sum);
    *squares = hn::GetLane(row.squares);
    return;
  }
  for_each_part(columns, [&](Int j, Int lanes) FALTUNG_INLINE {
    const auto load = [&](Int i) FALTUNG_INLINE { return load_first(d, x + i * pitch + j, lanes); };
    const V sum = sum_of(rows, load);
    const V mean = hn::Div(sum, hn::Set(d, static_cast<float>(rows)));
    const V distances = sum_of(rows, [&](Int i) FALTUNG_INLINE {
      const V distance = hn::Sub(load(i), mean);
      return hn::Mul(distance, distance);
    });
    store_first(sum, d, sums + j, lanes);
    store_first(distances, d, squares + j, lanes);
  });
}

SoftmaxKernels find_softmax() {
  return {softmax_row, softmax_columns, softmax_step, scale_columns};
}
NormKernels find_norm() { return {normalize, moments}; }

}  // namespace
}  // namespace faltung::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faltung::simd {

HWY_EXPORT(find_softmax);
HWY_EXPORT(find_norm);

SoftmaxKernels softmax_kernels() { return HWY_DYNAMIC_DISPATCH(find_softmax)(); }
NormKernels norm_kernels() { return HWY_DYNAMIC_DISPATCH(find_norm)(); }

}  // namespace faltung::simd
#endif
