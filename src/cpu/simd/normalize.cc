#include "cpu/simd/normalize.h"

#include <cmath>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/normalize.cc"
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

void softmax_gradient(const float* p, float* g, Int rows, Int columns) {
  for (Int j = 0; j < columns; j += kWidth) {
    const V mean = sum_of(rows, [&](Int i) FALTUNG_INLINE {
      return hn::Mul(load(d, p + i * columns + j), load(d, g + i * columns + j));
    });
    for (Int i = j; i < rows * columns; i += columns)
      store(hn::Mul(load(d, p + i), hn::Sub(load(d, g + i), mean)), d, g + i);
  }
}

/// The sum of f(x) over a row.
template <class F>
HWY_INLINE float row_sum(const float* x, Int count, const F& f) {
  V sums =
      sum_of(count / kWidth, [&](Int i) FALTUNG_INLINE { return f(hn::LoadU(d, x + i * kWidth)); });
  if (const Int rest = count % kWidth; rest > 0) {
    const V last = f(load_first(d, x + count - rest, rest));
    sums = hn::Add(sums, hn::IfThenElseZero(hn::FirstN(d, rest), last));
  }
  return hn::GetLane(hn::SumOfLanes(d, sums));
}

HWY_INLINE float row_sum(const float* x, Int count) {
  return row_sum(x, count, [](V v) FALTUNG_INLINE { return v; });
}

HWY_INLINE float row_squares(const float* x, Int count, float mean) {
  return row_sum(x, count, [&](V v) FALTUNG_INLINE {
    const V distance = hn::Sub(v, hn::Set(d, mean));
    return hn::Mul(distance, distance);
  });
}

void normalize(const float* x, const float* scales, const float* biases, float epsilon, float* y,
               Int rows, Int columns) {
  // Each stage of a row waits for the one before, so several short rows go through them together.
  constexpr Int kMostRows = 16;
  const Int together = std::clamp<Int>(2048 / columns, 1, kMostRows);
  const auto n = static_cast<float>(columns);
  for (; rows > 0; rows -= together, x += together * columns, y += together * columns) {
    const Int count = std::min(together, rows);
    float means[kMostRows];
    float factors[kMostRows];
    for (Int i = 0; i < count; ++i) means[i] = row_sum(x + i * columns, columns) / n;
    for (Int i = 0; i < count; ++i) factors[i] = row_squares(x + i * columns, columns, means[i]);
    for (Int i = 0; i < count; ++i) factors[i] = 1 / std::sqrt(factors[i] / n + epsilon);
    for (Int i = 0; i < count; ++i) {
      for_each_part(columns, [&](Int j, Int lanes) FALTUNG_INLINE {
        const V centered = hn::Sub(load_first(d, x + i * columns + j, lanes), hn::Set(d, means[i]));
        const V scaled =
            hn::MulAdd(hn::Mul(centered, hn::Set(d, factors[i])), load_first(d, scales + j, lanes),
                       load_first(d, biases + j, lanes));
        store_first(scaled, d, y + i * columns + j, lanes);
      });
    }
  }
}

void normalize_grad(const float* x, const float* scales, const float* dy, float epsilon, float* dx,
                    Int rows, Int columns) {
  const auto n = static_cast<float>(columns);
  const auto mean_of = [&](V sums)
                           FALTUNG_INLINE { return hn::GetLane(hn::SumOfLanes(d, sums)) / n; };
  for (; rows > 0; --rows, x += columns, dy += columns, dx += columns) {
    const float mean = row_sum(x, columns) / n;
    const float variance = row_squares(x, columns, mean) / n + epsilon;
    // Calls f(j, lanes, x - mean, dy * scale). The last is 0 in the lanes beyond the row.
    const auto for_each = [&](const auto& f) FALTUNG_INLINE {
      for_each_part(columns, [&](Int j, Int lanes) FALTUNG_INLINE {
        f(j, lanes, hn::Sub(load_first(d, x + j, lanes), hn::Set(d, mean)),
          hn::Mul(load_first(d, dy + j, lanes), load_first(d, scales + j, lanes)));
      });
    };
    V sums = hn::Zero(d);
    V products = hn::Zero(d);
    for_each([&](Int /*j*/, Int /*lanes*/, V centered, V scaled) FALTUNG_INLINE {
      sums = hn::Add(sums, scaled);
      products = hn::MulAdd(scaled, centered, products);
    });
    const V shift = hn::Set(d, mean_of(sums));
    const V slope = hn::Set(d, mean_of(products) / variance);
    const V inverse = hn::Set(d, 1 / std::sqrt(variance));
    for_each([&](Int j, Int lanes, V centered, V scaled) FALTUNG_INLINE {
      store_first(hn::Mul(hn::NegMulAdd(centered, slope, hn::Sub(scaled, shift)), inverse), d,
                  dx + j, lanes);
    });
  }
}

void moments(const float* x, Int rows, Int pitch, Int columns, Int earlier, float* sums,
             float* squares) {
  if (pitch == 1 && earlier == 0) {
    *sums = row_sum(x, rows);
    *squares = row_squares(x, rows, *sums / static_cast<float>(rows));
    return;
  }
  for_each_part(columns, [&](Int j, Int lanes) FALTUNG_INLINE {
    const auto load = [&](Int i) FALTUNG_INLINE { return load_first(d, x + i * pitch + j, lanes); };
    V sum = sum_of(rows, load);
    const V mean = hn::Div(sum, hn::Set(d, static_cast<float>(rows)));
    V distances = sum_of(rows, [&](Int i) FALTUNG_INLINE {
      const V distance = hn::Sub(load(i), mean);
      return hn::Mul(distance, distance);
    });
    if (earlier > 0) {
      const auto n = static_cast<float>(earlier);
      const V before = load_first(d, sums + j, lanes);
      const V apart = hn::Sub(mean, hn::Div(before, hn::Set(d, n)));
      const V weight =
          hn::Set(d, n * static_cast<float>(rows) / static_cast<float>(earlier + rows));
      distances = hn::Add(hn::MulAdd(hn::Mul(apart, weight), apart, distances),
                          load_first(d, squares + j, lanes));
      sum = hn::Add(sum, before);
    }
    store_first(sum, d, sums + j, lanes);
    store_first(distances, d, squares + j, lanes);
  });
}

SoftmaxKernels find_softmax() {
  return {softmax_row, softmax_columns, softmax_step, scale_columns, softmax_gradient};
}
NormKernels find_norm() { return {normalize, normalize_grad, moments}; }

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
