// Winograd's transforms, with channels in the lanes. The matrices are constants, so their
// zeros and ones cost nothing, and the rows for +p and -p share their even and odd halves.
#include <utility>

#include "cpu/simd/kernels.h"
#include "ops/winograd_matrices.h"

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

/// Calls f(Constant<i>) for i = First, First + Step, ... below End. The compiler would unroll a
/// plain loop too, but only after inlining it everywhere, which is much slower to build.
template <int First, int Step, int End, class F>
HWY_INLINE void unrolled(const F& f) {
  if constexpr (First < End) {
    f(Constant<First>());
    unrolled<First + Step, Step, End>(f);
  }
}

/// The sum of Matrix[Row][j] * x[j] over j = First, First + Step, and so on.
template <const auto& Matrix, int Row, int First = 0, int Step = 1, class D>
HWY_INLINE hn::Vec<D> weighted(D d, const hn::Vec<D>* x) {
  constexpr int kEnd = Matrix[Row].size();
  // A term with a coefficient of 1 starts the sum, and saves a multiplication.
  constexpr int kStart = [] {
    int start = -1;
    for (int j = First; j < kEnd; j += Step) {
      if (Matrix[Row][j] == 1 || (start < 0 && Matrix[Row][j] != 0)) start = j;
    }
    return start;
  }();
  auto sum = x[kStart];
  if constexpr (Matrix[Row][kStart] != 1)
    sum = hn::Mul(hn::Set(d, static_cast<float>(Matrix[Row][kStart])), sum);
  unrolled<First, Step, kEnd>([&](auto j) FALTUNG_INLINE {
    constexpr auto kFactor = static_cast<float>(j == kStart ? 0 : Matrix[Row][j]);
    if constexpr (kFactor == 1) {
      sum = hn::Add(sum, x[j]);
    } else if constexpr (kFactor == -1) {
      sum = hn::Sub(sum, x[j]);
    } else if constexpr (kFactor != 0) {
      sum = hn::MulAdd(hn::Set(d, kFactor), x[j], sum);
    }
  });
  return sum;
}

/// One value for each point, y = Matrix x, where the row for -p is that for +p with the odd
/// terms negated.
template <const auto& Matrix, class D>
HWY_INLINE void to_points(D d, const hn::Vec<D>* x, hn::Vec<D>* y) {
  constexpr int kLast = Matrix.size() - 1;
  y[0] = weighted<Matrix, 0>(d, x);
  unrolled<1, 2, kLast>([&](auto i) FALTUNG_INLINE {
    const auto kept = weighted<Matrix, i, 0, 2>(d, x);
    const auto negated = weighted<Matrix, i, 1, 2>(d, x);
    y[i] = hn::Add(kept, negated);
    y[i + 1] = hn::Sub(kept, negated);
  });
  y[kLast] = weighted<Matrix, kLast>(d, x);
}

/// The transposed matrix, for the sum and the difference of each pair of points. Even outputs see
/// the sum, and odd ones the difference.
template <int M, int Terms, const auto& Matrix>
constexpr auto kFolded = [] {
  std::array<std::array<double, M + 2>, Terms> folded{};
  for (int i = 0; i < Terms; ++i) {
    folded[i][0] = Matrix[0][i];
    for (int j = 1; j <= M; j += 2) folded[i][j + i % 2] = Matrix[j][i];
    folded[i][M + 1] = Matrix[M + 1][i];
  }
  return folded;
}();

/// y = the transposed matrix times x.
template <int M, int Terms, const auto& Matrix, class D>
HWY_INLINE void from_points(D d, const hn::Vec<D>* x, hn::Vec<D>* y) {
  hn::Vec<D> paired[M + 2];
  paired[0] = x[0];
  paired[M + 1] = x[M + 1];
  unrolled<1, 2, M>([&](auto j) FALTUNG_INLINE {
    paired[j] = hn::Add(x[j], x[j + 1]);
    paired[j + 1] = hn::Sub(x[j], x[j + 1]);
  });
  unrolled<0, 1, Terms>(
      [&](auto i) FALTUNG_INLINE { y[i] = weighted<kFolded<M, Terms, Matrix>, i>(d, paired); });
}

/// A transform along one axis, between `Side` pixels or taps and the points of F(M, 3).
template <int M, int Side, const auto& Matrix, bool ToPoints>
struct Axis {
  static constexpr int kIn = ToPoints ? Side : M + 2;
  static constexpr int kOut = ToPoints ? M + 2 : Side;
  template <class D>
  static HWY_INLINE void apply(D d, const hn::Vec<D>* x, hn::Vec<D>* y) {
    if constexpr (ToPoints) {
      to_points<Matrix>(d, x, y);
    } else {
      from_points<M, Side, Matrix>(d, x, y);
    }
  }
};

/// The height of a 1-D tile.
struct Flat {
  static constexpr int kIn = 1;
  static constexpr int kOut = 1;
  template <class D>
  static HWY_INLINE void apply(D /*d*/, const hn::Vec<D>* x, hn::Vec<D>* y) {
    y[0] = x[0];
  }
};

template <int M>
struct Axes {
  using Input = Axis<M, M + 2, kBT<M>, true>;
  using Weights = Axis<M, 3, kG<M>, true>;
  using OutputGrad = Axis<M, M, kA<M>, true>;
  using Output = Axis<M, M, kA<M>, false>;
  using WeightsGrad = Axis<M, 3, kG<M>, false>;
};
template <>
struct Axes<1> {
  using Input = Flat;
  using Weights = Flat;
  using OutputGrad = Flat;
  using Output = Flat;
  using WeightsGrad = Flat;
};

/// Three taps at a stride of 2 give three outputs from seven pixels. The outer taps read the four
/// even pixels, which is F(3,2), at the points of F(2,3). The middle tap reads the three odd ones.
struct Strided {
  static constexpr auto kOuterG = WinogradMatrices<2>::weights<2>();
  static constexpr auto kOuterA = WinogradMatrices<2>::powers<3>();

  struct Input {
    static constexpr int kIn = 7, kOut = 7;
    template <class D>
    static HWY_INLINE void apply(D d, const hn::Vec<D>* x, hn::Vec<D>* y) {
      const hn::Vec<D> even[] = {x[0], x[2], x[4], x[6]};
      to_points<kBT<2>>(d, even, y);
      for (int i = 0; i < 3; ++i) y[4 + i] = x[2 * i + 1];
    }
  };
  struct Weights {
    static constexpr int kIn = 3, kOut = 7;
    template <class D>
    static HWY_INLINE void apply(D d, const hn::Vec<D>* x, hn::Vec<D>* y) {
      const hn::Vec<D> outer[] = {x[0], x[2]};
      to_points<kOuterG>(d, outer, y);
      y[4] = y[5] = y[6] = x[1];
    }
  };
  struct Output {
    static constexpr int kIn = 7, kOut = 3;
    template <class D>
    static HWY_INLINE void apply(D d, const hn::Vec<D>* x, hn::Vec<D>* y) {
      from_points<2, 3, kOuterA>(d, x, y);
      for (int i = 0; i < 3; ++i) y[i] = hn::Add(y[i], x[4 + i]);
    }
  };
};

/// Unrolling gains a few percent of a layer, for six times the code. That is worth it only for the
/// whole vectors of inference, on current CPUs.
template <int Count, bool Hot, class D, class F>
HWY_INLINE void for_each_line(const F& f) {
  if constexpr (Hot && kCurrentTarget && std::is_same_v<D, hn::ScalableTag<float>>) {
#pragma GCC unroll 8
    for (int i = 0; i < Count; ++i) f(i);
  } else {
#pragma GCC unroll 1
    for (int i = 0; i < Count; ++i) f(i);
  }
}

template <class Height, class Width, bool Hot, class D, class Load, class Store>
HWY_INLINE void along_axes(D d, const Load& get, const Store& put) {
  hn::Vec<D> halfway[Height::kIn][Width::kOut];
  for_each_line<Height::kIn, Hot, D>([&](int i) FALTUNG_INLINE {
    hn::Vec<D> row[Width::kIn];
#pragma GCC unroll 8
    for (int j = 0; j < Width::kIn; ++j) row[j] = get(i * Width::kIn + j);
    Width::apply(d, row, halfway[i]);
  });
  for_each_line<Width::kOut, Hot, D>([&](int j) FALTUNG_INLINE {
    hn::Vec<D> column[Height::kIn];
    hn::Vec<D> result[Height::kOut];
#pragma GCC unroll 8
    for (int i = 0; i < Height::kIn; ++i) column[i] = halfway[i][j];
    Height::apply(d, column, result);
#pragma GCC unroll 8
    for (int i = 0; i < Height::kOut; ++i) put(i * Width::kOut + j, result[i]);
  });
}

template <class Height, class Width, bool Hot = false>
void forward(const TileShape& /*shape*/, const float* const* pixels, Int offset, Int channels,
             float* transformed, Int pitch) {
  for_each_vector<float>(channels, [&](auto d, Int c) FALTUNG_INLINE {
    along_axes<Height, Width, Hot>(
        d, [&](int i) FALTUNG_INLINE { return load(d, pixels[i] + offset + c); },
        [&](int i, auto v) FALTUNG_INLINE { store(v, d, transformed + i * pitch + c); });
  });
}

template <class Height, class Width, bool Hot = false>
void backward(const TileShape& /*shape*/, const float* transformed, Int pitch, Int channels,
              const Output<float>& output) {
  const Output<float> y = output;
  for_each_vector<float>(channels, [&](auto d, Int c) FALTUNG_INLINE {
    along_axes<Height, Width, Hot>(
        d, [&](int i) FALTUNG_INLINE { return load(d, transformed + i * pitch + c); },
        [&](int i, auto v) FALTUNG_INLINE {
          if (y.rows[i] >= 0) finish(d, v, y, y.rows[i], c);
        });
  });
}

template <int Height, int Width>
Transforms transforms() {
  using H = Axes<Height>;
  using W = Axes<Width>;
  return {.input = forward<typename H::Input, typename W::Input, true>,
          .weights = forward<typename H::Weights, typename W::Weights>,
          .output_grad = forward<typename H::OutputGrad, typename W::OutputGrad>,
          .output = backward<typename H::Output, typename W::Output, true>,
          .weights_grad = backward<typename H::WeightsGrad, typename W::WeightsGrad>};
}

Transforms transforms_for(std::size_t tile) {
  return [&]<std::size_t... I>(std::index_sequence<I...>) FALTUNG_INLINE {
    return std::array{transforms<kWinogradTiles[I][0], kWinogradTiles[I][1]>...}[tile];
  }(std::make_index_sequence<kWinogradTiles.size()>())();
}

Transforms strided_transforms() {
  return {.input = forward<Strided::Input, Strided::Input, true>,
          .weights = forward<Strided::Weights, Strided::Weights>,
          .output_grad = nullptr,
          .output = backward<Strided::Output, Strided::Output, true>,
          .weights_grad = nullptr};
}

}  // namespace
}  // namespace faltung::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faltung::simd {

HWY_EXPORT(transforms_for);
HWY_EXPORT(strided_transforms);

Transforms strided_winograd() { return HWY_DYNAMIC_DISPATCH(strided_transforms)(); }
Transforms winograd(std::size_t tile) { return HWY_DYNAMIC_DISPATCH(transforms_for)(tile); }

}  // namespace faltung::simd
#endif
