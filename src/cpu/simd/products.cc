// The GEMM micro-kernel, which every convolution and matrix product uses, and the loops that block
// for it.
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

/// One block of a panel of B, which is read from start to end.
template <class T, class B>
struct Packed {
  const B* next;
  T scale;
  /// Weights come from memory far more slowly than one tile consumes them. So the tiles take turns
  /// to fetch the next block, this many bytes for each row of B.
  const char* ahead;
  Int ahead_step;

  HWY_INLINE void fetch_ahead(Int rows) {
    __builtin_prefetch(ahead, 0, 2);
    ahead += rows * ahead_step;
  }
  template <int Vectors, class D>
  HWY_INLINE void load_row(D d, hn::Vec<D>* row) {
    for (int j = 0; j < Vectors; ++j) {
      if constexpr (std::is_same_v<B, Half>) {
        const auto* bits = reinterpret_cast<const hwy::float16_t*>(next + j * kLanes<T>);
        row[j] = hn::PromoteTo(d, hn::LoadU(hn::Rebind<hwy::float16_t, D>(), bits));
      } else {
        row[j] = hn::LoadU(d, next + j * kLanes<T>);
      }
    }
    next += Vectors * kLanes<T>;
  }
  HWY_INLINE const B* after(Int rows, int vectors) const {
    return next + rows * vectors * kLanes<T>;
  }
  template <class D>
  HWY_INLINE hn::Vec<D> adjust(D d, hn::Vec<D> sum, int /*row*/) const {
    return std::is_same_v<B, Half> ? hn::Mul(sum, hn::Set(d, scale)) : sum;
  }
};

/// Some vectors of a run of terms of Planes.
template <class T, int Columns>
struct InPlace {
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
  HWY_INLINE hn::Vec<D> adjust(D d, hn::Vec<D> sum, int row) const {
    return row_bias != nullptr ? hn::Add(sum, hn::Set(d, row_bias[row])) : sum;
  }
};

/// A tile of rows of A, and of C.
template <class T>
struct Tile {
  const T* const* a;
  const Int* shifts;
  Int a_pitch, a_offset, a_step, segments, depth;
  Int columns;
  Output<T> c;
};

template <class T>
HWY_NOINLINE void finish_row(const T* values, Int columns, const Output<T>& c, Int row) {
  for_each_vector<T>(columns,
                     [&](auto d, Int j) { finish(d, hn::LoadU(d, values + j), c, row, j); });
}

/// The tiles that do most of the work, and are worth more code.
template <class Source, int Rows, int Vectors>
constexpr bool kHot = (HWY_TARGET <= HWY_AVX2 || HWY_TARGET == HWY_NEON) && Rows >= kRows - 1 &&
                      Vectors == kVectors && std::is_same_v<Source, Packed<float, float>>;

/// Adds one segment's products to the sums.
template <bool Unrolled, int Rows, int Vectors, class D, class T, class Source>
HWY_INLINE void multiply_segment(D d, hn::Vec<D> (&sums)[Rows][Vectors], const T* const* rows,
                                 Int k, Int step, Int depth, Source& b) {
  const T* a[Rows];
  for (int i = 0; i < Rows; ++i) a[i] = rows[i];
  const auto term = [&](Int at) FALTUNG_INLINE {
    hn::Vec<D> row[Vectors];
    b.template load_row<Vectors>(d, row);
    for (int i = 0; i < Rows; ++i) {
      const auto value = hn::Set(d, a[i][at]);
      for (int j = 0; j < Vectors; ++j) sums[i][j] = hn::MulAdd(value, row[j], sums[i][j]);
    }
  };
  const auto* const end = b.after(depth, Vectors);
  // The loop's own instructions cost nothing until a hyperthread competes for the decoder. GCC
  // spills sums if there are more than two terms in it.
  if constexpr (Unrolled) {
    const auto* const pairs = b.after(depth & ~Int{1}, Vectors);
    for (; b.next != pairs; k += step) {
      b.fetch_ahead(2);
      term(k);
      term(k += step);
    }
  }
  for (; b.next != end; k += step) {
    b.fetch_ahead(1);
    term(k);
  }
}

/// A Plain tile has one segment, whose elements lie side by side.
template <bool Plain, int Rows, int Vectors, class T, class Source>
HWY_INLINE void multiply_tile(const Tile<T>& tile, Int first, Source& b) {
  const hn::ScalableTag<T> d;
  constexpr Int kWidth = Vectors * kLanes<T>;
  const Output<T> c{tile.c.data, tile.c.rows + first, tile.c.epilogue};
  // The rows of a tile lie too far apart for the hardware to foresee.
  const auto prefetch = [&](const T* data) FALTUNG_INLINE {
    for (int i = 0; i < Rows; ++i) {
      for (Int j = 0; j < kWidth; j += 64 / sizeof(T)) __builtin_prefetch(data + c.rows[i] + j);
    }
  };
  prefetch(c.data);
  if (c.epilogue.addend != nullptr) prefetch(c.epilogue.addend);
  asm("" ::: "memory");  // reading the offsets again later is cheaper than spilling them

  hn::Vec<decltype(d)> sums[Rows][Vectors];
  for (auto& row : sums) {
    for (auto& sum : row) sum = hn::Zero(d);
  }
  const auto* const start = b.next;
  if constexpr (Plain) {
    multiply_segment<true>(d, sums, tile.a + first, tile.a_offset, 1, tile.depth, b);
  } else {
    for (Int segment = 0; segment < tile.segments; ++segment) {
      const Int k = tile.a_offset + (tile.shifts != nullptr ? tile.shifts[segment] : 0);
      multiply_segment<kHot<Source, Rows, Vectors>>(
          d, sums, tile.a + segment * tile.a_pitch + first, k, tile.a_step, tile.depth, b);
    }
  }
  b.next = start;
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
    for (auto& sum : sums[i]) sum = b.adjust(d, sum, i);
  }

  if (tile.columns == kWidth) {
    finish_all(d, sums, Output<T>{tile.c.data, c.rows, tile.c.epilogue}, 0);
    return;
  }
  T spilled[Rows][kWidth];
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
    for (int j = 0; j < Vectors; ++j) hn::StoreU(sums[i][j], d, spilled[i] + j * kLanes<T>);
  }
  for (int i = 0; i < Rows; ++i) finish_row(spilled[i], tile.columns, tile.c, c.rows[i]);
}

/// The tiles from row `first` to `end`.
template <class T, class Source, int Rows, int Vectors>
HWY_NOINLINE void multiply_tiles(const Tile<T>& tile, Int first, Int end, const Source& source) {
  Source b = source;
  if constexpr (kHot<Source, Rows, Vectors>) {
    if (tile.segments == 1 && tile.a_step == 1 && tile.shifts == nullptr) {
      for (; first < end; first += Rows) multiply_tile<true, Rows, Vectors>(tile, first, b);
    }
  }
  for (; first < end; first += Rows) multiply_tile<false, Rows, Vectors>(tile, first, b);
}

template <class T, class B, std::size_t... I>
constexpr auto tile_table(std::index_sequence<I...> /*shapes*/) {
  return std::array{&multiply_tiles<T, Packed<T, B>, I % kRows + 1, I / kRows + 1>...};
}

/// Runs every tile of rows over one block. Rows are dealt evenly, since a tile of one or two
/// cannot hide the latency of its additions.
template <class T, class B>
HWY_INLINE void multiply_block(const Tile<T>& tile, const B* block, T scale, Int rows,
                               Int vectors) {
  static constexpr auto kTiles = tile_table<T, B>(std::make_index_sequence<kRows * kVectors>());
  const Int tiles = ceil_div(rows, kRows);
  const Int row_bytes = vectors * kLanes<T> * Int{sizeof(B)};
  const Int depth = tile.segments * tile.depth;
  const Int fewest = rows / tiles;
  const Int taller = rows - fewest * tiles;
  Packed<T, B> b{block, scale, reinterpret_cast<const char*>(block) + depth * row_bytes,
                 ceil_div(row_bytes, tiles)};
  const Int shape = (vectors - 1) * kRows + fewest - 1;
  if (taller > 0) kTiles[shape + 1](tile, 0, taller * (fewest + 1), b);
  b.ahead += taller * depth * b.ahead_step;
  kTiles[shape](tile, taller * (fewest + 1), rows, b);
}

template <class T, class B>
HWY_INLINE void multiply_rows(const Gemm<T, B>& g, Int row, Int rows) {
  constexpr Int kPanel = kVectors * kLanes<T>;
  // A block is several whole segments, or a piece of one.
  const Int pieces = ceil_div(g.depth, kBlockDepth);
  const Int piece = pieces > 1 ? ceil_div(g.depth, pieces) : g.depth;
  const Int together = g.segments > 1 && pieces == 1 ? kBlockDepth / g.depth : 1;
  const Int a_pitch = g.shifts != nullptr ? 0 : g.rows;
  const B* b = g.b;
  for (Int column = 0; column < g.columns; column += kPanel) {
    const Int columns = std::min(kPanel, g.columns - column);
    const Int vectors = ceil_div(columns, kLanes<T>);
    Output<T> c = g.c.from_column(column);
    c.rows += row;
    Int segment = 0;
    Int k = 0;
    do {
      const bool first = segment == 0 && k == 0;
      Tile<T> tile{g.a + segment * a_pitch + row,
                   g.shifts != nullptr ? g.shifts + segment : nullptr,
                   a_pitch,
                   g.a_offset + k * g.a_step,
                   g.a_step,
                   std::min(together, g.segments - segment),
                   std::min(piece, g.depth - k),
                   columns,
                   {}};
      k += tile.depth;
      if (k == g.depth) {
        k = 0;
        segment += tile.segments;
      }
      tile.c = c.for_part(first, segment == g.segments);
      multiply_block(tile, b, g.scale, rows, vectors);
      b += tile.segments * tile.depth * vectors * kLanes<T>;
    } while (segment < g.segments);
  }
}

template <class T, class B>
void gemm(const Gemm<T, B>& g) {
  // If all of B stays in L1, a few rows at a time pass over it, so that C is written in order.
  constexpr Int kBand = 4 * Int{kRows};
  constexpr Int kSmall = 16384;
  const bool banded = g.columns > kVectors * kLanes<T> &&
                      g.columns * g.segments * g.depth * Int{sizeof(B)} <= kSmall;
  for (Int row = 0, rows = 0; row < g.rows; row += rows) {
    rows = banded && g.rows - row >= 2 * kBand ? kBand : g.rows - row;
    multiply_rows(g, row, rows);
  }
}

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
        multiply_tiles<T, decltype(b), height, width>(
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

void narrow(const float* from, float scale, Half* to, Int count) {
  const hn::ScalableTag<float> d;
  const hn::Rebind<hwy::float16_t, decltype(d)> half;
  const hn::RebindToUnsigned<decltype(d)> words;
  for (Int i = 0; i < count; i += kLanes<float>) {
    // Targets without an instruction for this would truncate, so round to 11 bits first.
    const auto bits = hn::BitCast(words, hn::Mul(hn::LoadU(d, from + i), hn::Set(d, scale)));
    const auto rounded =
        hn::AndNot(hn::Set(words, 0x1fffU), hn::Add(bits, hn::Set(words, 0x1000U)));
    hn::StoreU(hn::DemoteTo(half, hn::BitCast(d, rounded)), half,
               reinterpret_cast<hwy::float16_t*>(to + i));
  }
}

template <class T>
Products<T> products_of() {
  return {kLanes<T>, kRows, kVectors * kLanes<T>, gemm<T, T>, gemm_planes<T>, dot_planes<T>};
}

Products<float> float_products() { return products_of<float>(); }
Products<double> double_products() { return products_of<double>(); }
Halves half_products() { return {gemm<float, Half>, narrow}; }
const char* this_target() { return hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace faltung::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faltung::simd {

HWY_EXPORT(float_products);
HWY_EXPORT(double_products);
HWY_EXPORT(half_products);
HWY_EXPORT(this_target);

template <>
Products<float> products() {
  return HWY_DYNAMIC_DISPATCH(float_products)();
}

template <>
Products<double> products() {
  return HWY_DYNAMIC_DISPATCH(double_products)();
}

Halves halves() { return HWY_DYNAMIC_DISPATCH(half_products)(); }

std::string target_name() { return HWY_DYNAMIC_DISPATCH(this_target)(); }

}  // namespace faltung::simd
#endif
