// The GEMM micro-kernel, which every convolution and matrix product uses, and its counterpart for
// windows that do not mix channels.
#include <algorithm>
#include <array>

#include "cpu/simd/kernels.h"
#include "graph/indexing.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/products.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace faltung::simd::HWY_NAMESPACE {
namespace {

// 6 rows x 2 vectors = 12 accumulators, which leaves 4 of 16 registers for operands. With 32
// registers, 6 x 4 = 24.
constexpr int kRows = 6;
constexpr int kVectors = HWY_TARGET <= HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;

// Rows of B per block. The block stays in L1 or close by while every tile of rows passes over it,
// and summing a block at a time keeps the rounding error of a long product small.
constexpr Int kBlockDepth = 384;

/// One block of one panel of B, and a tile of rows of A.
template <class T>
struct Tile {
  const T* const* a;
  Int a_pitch, a_offset, a_step, segments, depth;
  const T* b;
  Int columns;
  Output<T> c;
  /// Weights come from memory far more slowly than one tile consumes them. So the tiles take turns
  /// to fetch the next block, this many bytes for each row of B.
  const char* ahead;
  Int ahead_step;
};

template <class T>
HWY_NOINLINE void finish_row(const T* values, Int columns, const Output<T>& c, Int row) {
  for_each_vector<T>(columns,
                     [&](auto d, Int j) { finish(d, hn::LoadU(d, values + j), c, row, j); });
}

template <class T, int Rows, int Vectors>
HWY_NOINLINE void multiply_tile(const Tile<T>& tile) {
  const hn::ScalableTag<T> d;
  constexpr Int kWidth = Vectors * kLanes<T>;
  hn::Vec<decltype(d)> sums[Rows][Vectors];
  for (auto& row : sums) {
    for (auto& sum : row) sum = hn::Zero(d);
  }

  // The rows of a tile lie too far apart for the hardware to foresee.
  const T* addend = tile.c.epilogue.addend;
  for (int i = 0; i < Rows; ++i) {
    for (Int j = 0; j < kWidth; j += 64 / sizeof(T)) {
      __builtin_prefetch(tile.c.data + tile.c.rows[i] + j);
      if (addend != nullptr) __builtin_prefetch(addend + tile.c.rows[i] + j);
    }
  }

  const T* b = tile.b;
  const char* ahead = tile.ahead;
  const Int a_step = tile.a_step;
  const Int ahead_step = tile.ahead_step;
  for (Int segment = 0; segment < tile.segments; ++segment) {
    const T* a[Rows];
    for (int i = 0; i < Rows; ++i) a[i] = tile.a[segment * tile.a_pitch + i];
    const T* const end = b + tile.depth * kWidth;
    Int k = tile.a_offset;
    do {
      __builtin_prefetch(ahead, 0, 2);
      hn::Vec<decltype(d)> weights[Vectors];
      for (int j = 0; j < Vectors; ++j) weights[j] = hn::LoadU(d, b + j * kLanes<T>);
      for (int i = 0; i < Rows; ++i) {
        const auto value = hn::Set(d, a[i][k]);
        for (int j = 0; j < Vectors; ++j) sums[i][j] = hn::MulAdd(value, weights[j], sums[i][j]);
      }
      ahead += ahead_step;
      k += a_step;
      b += kWidth;
    } while (b != end);
  }

  if (tile.columns == kWidth) {
    const Output<T> c = tile.c;
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      const Int row = c.rows[i];
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) finish(d, sums[i][j], c, row, j * kLanes<T>);
    }
    return;
  }
  T spilled[Rows][kWidth];
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
    for (int j = 0; j < Vectors; ++j) hn::StoreU(sums[i][j], d, spilled[i] + j * kLanes<T>);
  }
  for (int i = 0; i < Rows; ++i) finish_row(spilled[i], tile.columns, tile.c, tile.c.rows[i]);
}

template <class T, std::size_t... I>
constexpr auto tile_table(std::index_sequence<I...> /*shapes*/) {
  return std::array{&multiply_tile<T, I % kRows + 1, I / kRows + 1>...};
}

/// Runs every tile of rows over one block. Rows are dealt evenly, since a tile of one or two
/// cannot hide the latency of its additions.
template <class T>
HWY_INLINE void multiply_block(Tile<T> tile, Int rows, Int vectors) {
  static constexpr auto kTiles = tile_table<T>(std::make_index_sequence<kRows * kVectors>());
  const Int tiles = ceil_div(rows, kRows);
  const Int row_bytes = vectors * kLanes<T> * Int{sizeof(T)};
  const Int depth = tile.segments * tile.depth;
  const Int fewest = rows / tiles;
  const Int taller = rows - fewest * tiles;
  tile.ahead = reinterpret_cast<const char*>(tile.b) + depth * row_bytes;
  tile.ahead_step = ceil_div(row_bytes, tiles);
  for (Int t = 0; t < tiles; ++t) {
    const Int height = fewest + (t < taller ? 1 : 0);
    kTiles[(vectors - 1) * kRows + height - 1](tile);
    tile.a += height;
    tile.c.rows += height;
    tile.ahead += tile.ahead_step * depth;
  }
}

template <class T>
void gemm(const Gemm<T>& g) {
  constexpr Int kPanel = kVectors * kLanes<T>;
  // A block is several whole segments, or a piece of one.
  const Int pieces = ceil_div(g.depth, kBlockDepth);
  const Int piece = pieces > 1 ? ceil_div(g.depth, pieces) : g.depth;
  const Int together = g.segments > 1 && pieces == 1 ? kBlockDepth / g.depth : 1;
  const T* b = g.b;
  for (Int column = 0; column < g.columns; column += kPanel) {
    const Int columns = std::min(kPanel, g.columns - column);
    const Int vectors = ceil_div(columns, kLanes<T>);
    const Output<T> c = g.c.from_column(column);
    Int segment = 0;
    Int k = 0;
    do {
      Tile<T> tile{g.a + segment * g.rows,
                   g.rows,
                   g.a_offset + k * g.a_step,
                   g.a_step,
                   std::min(together, g.segments - segment),
                   std::min(piece, g.depth - k),
                   b,
                   columns,
                   c,
                   nullptr,
                   0};
      if (segment > 0 || k > 0) tile.c.epilogue.addend = c.data;
      k += tile.depth;
      if (k == g.depth) {
        k = 0;
        segment += tile.segments;
      }
      if (segment < g.segments) tile.c.epilogue = {.addend = tile.c.epilogue.addend};
      multiply_block(tile, g.rows, vectors);
      b += tile.segments * tile.depth * vectors * kLanes<T>;
    } while (segment < g.segments);
  }
}

template <auto Combine, int Vectors, class D, class T>
HWY_INLINE void combine_vectors(D d, const Taps<T>& t, const T* const* a, Int row, Int channel) {
  using Kind = typename Taps<T>::Combine;
  constexpr Int kStep = hn::MaxLanes(D());
  hn::Vec<D> totals[Vectors];
  for (auto& total : totals) total = Combine == Kind::maximum ? hn::Neg(hn::Inf(d)) : hn::Zero(d);
  for (Int tap = 0; tap < t.taps; ++tap) {
    const T* x = a[tap * t.tap_pitch] + channel;
    for (int j = 0; j < Vectors; ++j) {
      const auto value = hn::LoadU(d, x + j * kStep);
      if constexpr (Combine == Kind::maximum) {
        totals[j] = maximum(value, totals[j]);
      } else if constexpr (Combine == Kind::sum) {
        totals[j] = hn::Add(value, totals[j]);
      } else {
        const auto weight = hn::LoadU(d, t.weights + tap * t.channels + channel + j * kStep);
        totals[j] = hn::MulAdd(value, weight, totals[j]);
      }
    }
  }
#pragma GCC unroll 8
  for (int j = 0; j < Vectors; ++j) finish(d, totals[j], t.c, row, channel + j * kStep);
}

template <auto Combine, class T>
void combine_rows(const Taps<T> t) {
  // Eight independent sums keep both FMA units busy.
  constexpr Int kWide = 8;
  const hn::ScalableTag<T> d;
  for (Int i = 0; i < t.rows; ++i) {
    const T* const* a = t.a + i * t.row_pitch;
    const Int row = t.c.rows[i];
    Int done = 0;
    for (; done + kWide * kLanes<T> <= t.channels; done += kWide * kLanes<T>) {
      combine_vectors<Combine, kWide>(d, t, a, row, done);
    }
    if (done + kWide / 2 * kLanes<T> <= t.channels) {
      combine_vectors<Combine, kWide / 2>(d, t, a, row, done);
      done += kWide / 2 * kLanes<T>;
    }
    for_each_vector<T>(t.channels - done, [&](auto tag, Int j) {
      combine_vectors<Combine, 1>(tag, t, a, row, done + j);
    });
  }
}

template <class T>
void taps(const Taps<T>& t) {
  using Combine = typename Taps<T>::Combine;
  switch (t.combine) {
    case Combine::weighted_sum: combine_rows<Combine::weighted_sum>(t); break;
    case Combine::sum: combine_rows<Combine::sum>(t); break;
    case Combine::maximum: combine_rows<Combine::maximum>(t); break;
  }
}

template <class T>
Products<T> products_of() {
  return {kLanes<T>, kRows, kVectors * kLanes<T>, gemm<T>, taps<T>};
}

Products<float> float_products() { return products_of<float>(); }
Products<double> double_products() { return products_of<double>(); }
const char* this_target() { return hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace faltung::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faltung::simd {

HWY_EXPORT(float_products);
HWY_EXPORT(double_products);
HWY_EXPORT(this_target);

template <>
Products<float> products() {
  return HWY_DYNAMIC_DISPATCH(float_products)();
}

template <>
Products<double> products() {
  return HWY_DYNAMIC_DISPATCH(double_products)();
}

std::string target_name() { return HWY_DYNAMIC_DISPATCH(this_target)(); }

}  // namespace faltung::simd
#endif
