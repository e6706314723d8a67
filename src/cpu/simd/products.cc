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

  template <int Vectors, class D>
  HWY_INLINE void load_row(D d, hn::Vec<D>* row) {
    __builtin_prefetch(ahead, 0, 2);
    for (int j = 0; j < Vectors; ++j) {
      if constexpr (std::is_same_v<B, Half>) {
        const auto* bits = reinterpret_cast<const hwy::float16_t*>(next + j * kLanes<T>);
        row[j] = hn::PromoteTo(d, hn::LoadU(hn::Rebind<hwy::float16_t, D>(), bits));
      } else {
        row[j] = hn::LoadU(d, next + j * kLanes<T>);
      }
    }
    ahead += ahead_step;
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
  Int a_pitch, a_offset, a_step, segments, depth;
  Int columns;
  Output<T> c;
};

template <class T>
HWY_NOINLINE void finish_row(const T* values, Int columns, const Output<T>& c, Int row) {
  for_each_vector<T>(columns,
                     [&](auto d, Int j) { finish(d, hn::LoadU(d, values + j), c, row, j); });
}

template <class T, class Source, int Rows, int Vectors>
HWY_NOINLINE void multiply_tile(const Tile<T>& tile, const Source& source) {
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

  Source b = source;
  const Int a_step = tile.a_step;
  for (Int segment = 0; segment < tile.segments; ++segment) {
    const T* a[Rows];
    for (int i = 0; i < Rows; ++i) a[i] = tile.a[segment * tile.a_pitch + i];
    const auto* const end = b.after(tile.depth, Vectors);
    Int k = tile.a_offset;
    do {
      hn::Vec<decltype(d)> row[Vectors];
      b.template load_row<Vectors>(d, row);
      for (int i = 0; i < Rows; ++i) {
        const auto value = hn::Set(d, a[i][k]);
        for (int j = 0; j < Vectors; ++j) sums[i][j] = hn::MulAdd(value, row[j], sums[i][j]);
      }
      k += a_step;
    } while (b.next != end);
  }
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
    for (auto& sum : sums[i]) sum = source.adjust(d, sum, i);
  }

  if (tile.columns == kWidth) {
    finish_all<Rows, Vectors>(d, sums, tile.c, 0);
    return;
  }
  T spilled[Rows][kWidth];
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
    for (int j = 0; j < Vectors; ++j) hn::StoreU(sums[i][j], d, spilled[i] + j * kLanes<T>);
  }
  for (int i = 0; i < Rows; ++i) finish_row(spilled[i], tile.columns, tile.c, tile.c.rows[i]);
}

template <class T, class B, std::size_t... I>
constexpr auto tile_table(std::index_sequence<I...> /*shapes*/) {
  return std::array{&multiply_tile<T, Packed<T, B>, I % kRows + 1, I / kRows + 1>...};
}

/// Runs every tile of rows over one block. Rows are dealt evenly, since a tile of one or two
/// cannot hide the latency of its additions.
template <class T, class B>
HWY_INLINE void multiply_block(Tile<T> tile, const B* block, T scale, Int rows, Int vectors) {
  static constexpr auto kTiles = tile_table<T, B>(std::make_index_sequence<kRows * kVectors>());
  const Int tiles = ceil_div(rows, kRows);
  const Int row_bytes = vectors * kLanes<T> * Int{sizeof(B)};
  const Int depth = tile.segments * tile.depth;
  const Int fewest = rows / tiles;
  const Int taller = rows - fewest * tiles;
  Packed<T, B> b{block, scale, reinterpret_cast<const char*>(block) + depth * row_bytes,
                 ceil_div(row_bytes, tiles)};
  for (Int t = 0; t < tiles; ++t) {
    const Int height = fewest + (t < taller ? 1 : 0);
    kTiles[(vectors - 1) * kRows + height - 1](tile, b);
    tile.a += height;
    tile.c.rows += height;
    b.ahead += b.ahead_step * depth;
  }
}

/// The output for one of the blocks that make up a sum: later ones add to what is there, and only
/// the last has the bias and the clamp.
template <class T>
HWY_INLINE Output<T> for_block(Output<T> c, bool first, bool last) {
  if (!first) c.epilogue.addend = c.data;
  if (!last) c.epilogue = {.addend = c.epilogue.addend};
  return c;
}

template <class T, class B>
void gemm(const Gemm<T, B>& g) {
  constexpr Int kPanel = kVectors * kLanes<T>;
  // A block is several whole segments, or a piece of one.
  const Int pieces = ceil_div(g.depth, kBlockDepth);
  const Int piece = pieces > 1 ? ceil_div(g.depth, pieces) : g.depth;
  const Int together = g.segments > 1 && pieces == 1 ? kBlockDepth / g.depth : 1;
  const B* b = g.b;
  for (Int column = 0; column < g.columns; column += kPanel) {
    const Int columns = std::min(kPanel, g.columns - column);
    const Int vectors = ceil_div(columns, kLanes<T>);
    const Output<T> c = g.c.from_column(column);
    Int segment = 0;
    Int k = 0;
    do {
      const bool first = segment == 0 && k == 0;
      Tile<T> tile{g.a + segment * g.rows,
                   g.rows,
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
      tile.c = for_block(c, first, segment == g.segments);
      multiply_block(tile, b, g.scale, g.rows, vectors);
      b += tile.segments * tile.depth * vectors * kLanes<T>;
    } while (segment < g.segments);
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
void gemm_planes(const T* a, Int rows, const Planes<T>& x, const Output<T>& c) {
  const Output<T> unbiased{
      c.data, c.rows, {nullptr, c.epilogue.addend, c.epilogue.low, c.epilogue.high}};
  for_each_short_tile(rows, [&](Int first, auto height, auto width) FALTUNG_INLINE {
    const T* starts[height];
    for (int i = 0; i < height; ++i) starts[i] = a + (first + i) * x.term_count;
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
        multiply_tile<T, decltype(b), height, width>(
            {starts, 0, k, 1, depth > 0 ? 1 : 0, depth, width * kLanes<T>,
             for_block(part, k == 0, last)},
            b);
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
