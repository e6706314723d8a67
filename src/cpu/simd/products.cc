// Products with a packed right operand: the loops that block them for the micro-kernel.
#include <algorithm>
#include <array>

#include "cpu/simd/kernels.h"
#include "graph/indexing.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/products.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/tile-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace faltung::simd::HWY_NAMESPACE {
namespace {

template <class T, class B, std::size_t... I>
constexpr auto tile_table(std::index_sequence<I...> /*shapes*/) {
  return std::array{&multiply_tiles<T, Packed<T, B>, I % kRows + 1, I / kRows + 1>...};
}

/// Runs every tile of rows over one block. Rows are dealt evenly, since a tile of one or two
/// cannot hide the latency of its additions.
template <class T, class B>
HWY_INLINE void multiply_block(const Tile<T>& tile, const B* block, const T* scales, Int rows,
                               Int vectors) {
  static constexpr auto kTiles = tile_table<T, B>(std::make_index_sequence<kRows * kVectors>());
  const Int tiles = ceil_div(rows, kRows);
  const Int row_bytes = vectors * kLanes<T> * Int{sizeof(B)};
  const Int depth = tile.segments * tile.depth;
  const Int fewest = rows / tiles;
  const Int taller = rows - fewest * tiles;
  Packed<T, B> b{block, scales, reinterpret_cast<const char*>(block) + depth * row_bytes,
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
      multiply_block(tile, b, std::is_same_v<B, Half> ? g.scales + column : nullptr, rows, vectors);
      b += tile.segments * tile.depth * vectors * kLanes<T>;
    } while (segment < g.segments);
  }
}

template <class T, class B>
void gemm(const Gemm<T, B>& g) {
  // If all of B stays in L1, a few rows at a time pass over it, so that C is written in order.
  constexpr Int kBand = 4 * Int{kRows};
  constexpr Int kSmall = 16384;
  const bool fused_into_next = g.columns > kVectors * kLanes<T> &&
                               g.columns * g.segments * g.depth * Int{sizeof(B)} <= kSmall;
  for (Int row = 0, rows = 0; row < g.rows; row += rows) {
    rows = fused_into_next && g.rows - row >= 2 * kBand ? kBand : g.rows - row;
    multiply_rows(g, row, rows);
  }
}

void narrow(const float* from, const float* scales, Half* to, Int rows, Int columns) {
  const hn::ScalableTag<float> d;
  const hn::Rebind<hwy::float16_t, decltype(d)> half;
  const hn::RebindToUnsigned<decltype(d)> words;
  for (Int i = 0; i < rows * columns; i += kLanes<float>) {
    // Targets without an instruction for this would truncate, so round to 11 bits first.
    const auto bits =
        hn::BitCast(words, hn::Div(hn::LoadU(d, from + i), hn::LoadU(d, scales + i % columns)));
    const auto rounded =
        hn::AndNot(hn::Set(words, 0x1fffU), hn::Add(bits, hn::Set(words, 0x1000U)));
    hn::StoreU(hn::DemoteTo(half, hn::BitCast(d, rounded)), half,
               reinterpret_cast<hwy::float16_t*>(to + i));
  }
}

template <class T>
Products<T> products_of() {
  return {kLanes<T>, kRows, kVectors * kLanes<T>, gemm<T, T>};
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
