// The loops that cut a product into blocks for a family of micro-kernels.
#if defined(FALTUNG_SIMD_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FALTUNG_SIMD_BLOCKS_INL_H
#undef FALTUNG_SIMD_BLOCKS_INL_H
#else
#define FALTUNG_SIMD_BLOCKS_INL_H
#endif

#include <array>

#include "cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace faltung::simd::HWY_NAMESPACE {

// 6 rows x 2 vectors = 12 sums, which leaves 4 of 16 registers for operands. With 32 registers,
// 6 x 4 = 24.
constexpr int kMostTileRows = 6;
constexpr int kMostTileVectors = HWY_TARGET <= HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;

/// The micro-kernels by vectors, and then by rows.
template <class K, std::size_t... I>
constexpr auto kernel_table(std::index_sequence<I...> /*shapes*/) {
  return std::array{K::template kKernel<I % K::kRows + 1, I / K::kRows + 1>...};
}

template <class K>
class Blocks {
  using A = typename K::A;
  using B = typename K::B;
  using C = typename K::C;
  static constexpr Int kPanel = K::kVectors * kLanes<C>;
  /// The rows of a product of several blocks whose unfinished sums are kept at a time.
  static constexpr Int kDeepRows = 32 * Int{K::kRows};

 public:
  static GemmConfig<A, B, C> config(const char* name, decltype(GemmConfig<A, B, C>::pack) pack) {
    return {{kLanes<C>, K::kRows, kPanel}, name, pack, gemm};
  }

 private:
  static void gemm(const Gemm<A, B, C>& g) {
    // If all of B stays in L1, a few rows at a time pass over it, so that C is written in order.
    constexpr Int kBand = 4 * Int{K::kRows};
    constexpr Int kSmall = 16384;
    const Int depth = g.segments * g.depth;
    const bool in_bands = g.columns > kPanel && g.columns * depth * Int{sizeof(B)} <= kSmall;
    for (Int row = 0, rows = 0; row < g.rows; row += rows) {
      rows = in_bands && g.rows - row >= 2 * kBand ? kBand : g.rows - row;
      const B* panel = g.b;
      for (Int column = 0; column < g.columns; column += kPanel, panel += depth * kPanel) {
        if (depth > kBlockDepth) {
          multiply_deep(g, panel, row, rows, column);
        } else {
          // With so many rows, they are more to wait for than the next panel.
          const bool fetches_a = g.streams_a && column == 0 && g.rows > 2 * kPanel;
          multiply_block(whole_tile(g, row, column), panel, g.scales, rows, column, fetches_a);
        }
      }
    }
  }

  /// All the terms of one panel's rows from `row` on.
  HWY_INLINE static Tile<A, C> whole_tile(const Gemm<A, B, C>& g, Int row, Int column) {
    Output<C> c = g.c.from_column(column);
    c.rows += row;
    return {.a = g.a + row,
            .shifts = g.shifts,
            .a_pitch = g.shifts != nullptr ? 0 : g.rows,
            .a_offset = g.a_offset,
            .a_step = g.a_step,
            .segments = g.segments,
            .depth = g.depth,
            .columns = std::min(kPanel, g.columns - column),
            .c = c};
  }

  /// Halves the rows until add_blocks can hold their sums.
  HWY_NOINLINE static void multiply_deep(const Gemm<A, B, C>& g, const B* panel, Int row, Int rows,
                                         Int column) {
    if (rows > kDeepRows) {
      const Int half = round_up(rows / 2, K::kRows);
      multiply_deep(g, panel, row, half, column);
      multiply_deep(g, panel, row + half, rows - half, column);
    } else {
      add_blocks(g, panel, row, rows, column);
    }
  }

  /// A sum of several blocks. Only the last stores to C. The sums of those before it wait in a
  /// buffer, so that the epilogue meets the whole sum, and an addend is rounded once.
  HWY_NOINLINE static void add_blocks(const Gemm<A, B, C>& g, const B* b, Int row, Int rows,
                                      Int column) {
    static constexpr auto kWaitingRows = [] {
      std::array<Int, kDeepRows> offsets{};
      for (Int i = 0; i < kDeepRows; ++i) offsets[i] = i * kPanel;
      return offsets;
    }();
    HWY_ALIGN C waiting[kDeepRows * kPanel];

    // A block is several whole segments, or a piece of one.
    const Int pieces = ceil_div(g.depth, kBlockDepth);
    const Int piece = ceil_div(g.depth, pieces);
    const Int together = pieces == 1 ? kBlockDepth / g.depth : 1;
    const Tile<A, C> whole = whole_tile(g, row, column);
    const Int width = round_up(whole.columns, kLanes<C>);
    for (Int segment = 0; segment < g.segments; segment += together) {
      for (Int k = 0; k < g.depth; k += piece) {
        Tile<A, C> tile = whole;
        tile.a += segment * tile.a_pitch;
        if (tile.shifts != nullptr) tile.shifts += segment;
        tile.a_offset += k * g.a_step;
        tile.segments = std::min(together, g.segments - segment);
        tile.depth = std::min(piece, g.depth - k);
        tile.earlier = segment == 0 && k == 0 ? nullptr : waiting;
        tile.earlier_pitch = kPanel;
        if (segment + together < g.segments || k + piece < g.depth) {
          tile.columns = width;
          tile.c = {waiting, kWaitingRows.data()};
        }
        multiply_block(tile, b, g.scales, rows, column);
        b += tile.segments * tile.depth * width;
      }
    }
  }

  /// Runs every tile of rows over one block. Rows are dealt evenly, since a tile of one or two
  /// cannot hide the latency of its additions.
  HWY_INLINE static void multiply_block(const Tile<A, C>& tile, const B* block, const C* scales,
                                        Int rows, Int column, bool fetches_a = false) {
    static constexpr auto kKernels =
        kernel_table<K>(std::make_index_sequence<K::kRows * K::kVectors>());
    const Int width = round_up(tile.columns, kLanes<C>);
    const Int tiles = ceil_div(rows, K::kRows);
    const Int row_bytes = width * Int{sizeof(B)};
    const Int depth = tile.segments * tile.depth;
    const Int fewest = rows / tiles;
    const Int taller = rows - fewest * tiles;
    typename K::Source b{block, scales != nullptr ? scales + column : nullptr,
                         reinterpret_cast<const char*>(block) + depth * row_bytes,
                         ceil_div(row_bytes, tiles)};
    if (fetches_a) {
      constexpr Int kTilesAhead = 3;
      b.ahead_step = K::kRows * Int{sizeof(A)};
      b.ahead = reinterpret_cast<const char*>(tile.a[0]) + kTilesAhead * b.ahead_step * depth;
    }
    const Int shape = (width / kLanes<C> - 1) * K::kRows + fewest - 1;
    if (taller > 0) kKernels[shape + 1](tile, 0, taller * (fewest + 1), b);
    b.ahead += taller * depth * b.ahead_step;
    kKernels[shape](tile, taller * (fewest + 1), rows, b);
  }
};

}  // namespace faltung::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
