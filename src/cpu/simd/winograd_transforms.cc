// Winograd's transforms, with channels in the lanes. The matrices are constants, so their
// zeros and ones cost nothing, and the rows for +p and -p share their even and odd halves.
#include <utility>

#include "cpu/simd/kernels.h"
#include "cpu/simd/winograd_matrices.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/winograd_transforms.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace faltung::simd::HWY_NAMESPACE {
namespace {

template <int M>
constexpr auto kG = WinogradMatrices<M>::weights();
template <int M>
constexpr auto kBT = WinogradMatrices<M>::input();

template <int M>
constexpr auto kA = WinogradMatrices<M>::output();

/// The sum of coefficient[j] * x[j] over j = First, First + Step, ... below End.
template <int First, int Step, int End, class D, class Coefficients>
HWY_INLINE hn::Vec<D> weighted(D d, const Coefficients& coefficient, const hn::Vec<D>* x) {
  // A term with a coefficient of 1 starts the sum, and saves a multiplication.
  int start = -1;
#pragma GCC unroll 8
  for (int j = First; j < End; j += Step) {
    if (coefficient[j] == 1 || (start < 0 && coefficient[j] != 0)) start = j;
  }
  const auto factor = [&](int j)
                          FALTUNG_INLINE { return hn::Set(d, static_cast<float>(coefficient[j])); };
  auto sum = coefficient[start] == 1 ? x[start] : hn::Mul(factor(start), x[start]);
#pragma GCC unroll 8
  for (int j = First; j < End; j += Step) {
    if (j == start || coefficient[j] == 0) continue;
    if (coefficient[j] == 1) {
      sum = hn::Add(sum, x[j]);
    } else if (coefficient[j] == -1) {
      sum = hn::Sub(sum, x[j]);
    } else {
      sum = hn::MulAdd(factor(j), x[j], sum);
    }
  }
  return sum;
}

/// One value for each point, y = matrix x, where the row for -p is that for +p with the odd
/// terms negated.
template <int Tile, int Terms, class D, class Matrix>
HWY_INLINE void to_points(D d, const Matrix& matrix, const hn::Vec<D>* x, hn::Vec<D>* y) {
  y[0] = weighted<0, 1, Terms>(d, matrix[0], x);
#pragma GCC unroll 4
  for (int i = 1; i < Tile - 1; i += 2) {
    const auto kept = weighted<0, 2, Terms>(d, matrix[i], x);
    const auto negated = weighted<1, 2, Terms>(d, matrix[i], x);
    y[i] = hn::Add(kept, negated);
    y[i + 1] = hn::Sub(kept, negated);
  }
  y[Tile - 1] = weighted<0, 1, Terms>(d, matrix[Tile - 1], x);
}

/// Applies a transform from In to Out values along a row, or along both axes of a square.
template <bool Square, int In, int Out, class D, class Load, class Transform, class Store>
HWY_INLINE void along_axes(D /*d*/, const Load& load, const Transform& transform,
                           const Store& store) {
  constexpr int kRows = Square ? In : 1;
  hn::Vec<D> halfway[kRows][Out];
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
    hn::Vec<D> row[In];
#pragma GCC unroll 8
    for (int j = 0; j < In; ++j) row[j] = load(i * In + j);
    transform(row, halfway[i]);
  }
#pragma GCC unroll 8
  for (int j = 0; j < Out; ++j) {
    if constexpr (Square) {
      hn::Vec<D> column[In];
      hn::Vec<D> result[Out];
#pragma GCC unroll 8
      for (int i = 0; i < In; ++i) column[i] = halfway[i][j];
      transform(column, result);
#pragma GCC unroll 8
      for (int i = 0; i < Out; ++i) store(i * Out + j, result[i]);
    } else {
      store(j, halfway[0][j]);
    }
  }
}

template <bool Square, int M, int Side, const auto& Matrix>
void forward(const TileShape& /*shape*/, const float* const* pixels, Int offset, Int channels,
             float* transformed, Int pitch) {
  for_each_vector<float>(channels, [&](auto d, Int c) FALTUNG_INLINE {
    along_axes<Square, Side, M + 2>(
        d, [&](int i) FALTUNG_INLINE { return hn::LoadU(d, pixels[i] + offset + c); },
        [&](const auto* x, auto* y) FALTUNG_INLINE { to_points<M + 2, Side>(d, Matrix, x, y); },
        [&](int i, auto v) FALTUNG_INLINE { hn::StoreU(v, d, transformed + i * pitch + c); });
  });
}

/// y = the transposed matrix times x. Even outputs see the sum of each pair of points, and odd ones
/// the difference.
template <int M, int Terms, const auto& Matrix, class D>
HWY_INLINE void from_points(D d, const hn::Vec<D>* x, hn::Vec<D>* y) {
  static constexpr auto kFolded = [] {
    std::array<std::array<double, M + 2>, Terms> folded{};
    for (int i = 0; i < Terms; ++i) {
      folded[i][0] = Matrix[0][i];
      for (int j = 1; j <= M; j += 2) folded[i][j + i % 2] = Matrix[j][i];
      folded[i][M + 1] = Matrix[M + 1][i];
    }
    return folded;
  }();
  hn::Vec<D> paired[M + 2];
  paired[0] = x[0];
  paired[M + 1] = x[M + 1];
#pragma GCC unroll 4
  for (int j = 1; j <= M; j += 2) {
    paired[j] = hn::Add(x[j], x[j + 1]);
    paired[j + 1] = hn::Sub(x[j], x[j + 1]);
  }
#pragma GCC unroll 8
  for (int i = 0; i < Terms; ++i) y[i] = weighted<0, 1, M + 2>(d, kFolded[i], paired);
}

template <bool Square, int M, int Side, const auto& Matrix>
void backward(const TileShape& /*shape*/, const float* transformed, Int pitch, Int channels,
              const Output<float>& output) {
  const Output<float> y = output;
  for_each_vector<float>(channels, [&](auto d, Int c) FALTUNG_INLINE {
    along_axes<Square, M + 2, Side>(
        d, [&](int i) FALTUNG_INLINE { return hn::LoadU(d, transformed + i * pitch + c); },
        [&](const auto* x, auto* result)
            FALTUNG_INLINE { from_points<M, Side, Matrix>(d, x, result); },
        [&](int i, auto v) FALTUNG_INLINE {
          if (y.rows[i] >= 0) finish(d, v, y, y.rows[i], c);
        });
  });
}

template <bool Square, int M>
Transforms transforms() {
  return {.input = forward<Square, M, M + 2, kBT<M>>,
          .weights = forward<Square, M, 3, kG<M>>,
          .output_grad = forward<Square, M, M, kA<M>>,
          .output = backward<Square, M, M, kA<M>>,
          .weights_grad = backward<Square, M, 3, kG<M>>};
}

Transforms transforms_for(int m, bool square) {
  if (m == 2) return square ? transforms<true, 2>() : transforms<false, 2>();
  if (m == 4) return square ? transforms<true, 4>() : transforms<false, 4>();
  return square ? transforms<true, 6>() : transforms<false, 6>();
}

}  // namespace
}  // namespace faltung::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faltung::simd {

HWY_EXPORT(transforms_for);
Transforms winograd(int m, bool square) { return HWY_DYNAMIC_DISPATCH(transforms_for)(m, square); }

}  // namespace faltung::simd
#endif
