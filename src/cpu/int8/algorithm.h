// An algorithm for an integer product. It computes the sums of one output tile on one thread, a
// block of channels at a time, and hands them on while they are in the cache.
#pragma once

#include "cpu/conv/algorithm.h"
#include "cpu/simd/bytes.h"
#include "cpu/simd/integer_gemm.h"

namespace faltung::cpu {

/// The columns and the rows of the sums that are held at a time: 12 kB, which stay in L1.
constexpr Int kSumColumns = 64, kSumRows = 48;

/// A convolution between channels-last grids. A matrix product is a pointwise one, with a group for
/// each matrix.
struct IntegerConv : DenseConv {
  /// How far apart the groups start in x, in y and in the table.
  Int x_step, y_step, table_step;
  DType weight_type;

  /// Element `at` of the weights.
  int weight(const void* weights, Int at) const {
    return weight_type == DType::int8 ? static_cast<const std::int8_t*>(weights)[at]
                                      : static_cast<const std::int16_t*>(weights)[at];
  }
};

struct IntegerJob {
  ConvGeometry output_tile;
  Int first_block, end_block;
  const std::uint8_t* x;
  /// The zero point of each input channel, which is also a pixel of padding.
  const std::uint8_t* zeros;
  const std::byte* weights;
  /// For channel 0 of group 0. Its rows are the pixels of the output tile.
  simd::Requantization output;
  Scratch scratch;

  /// Stores the sums of some pixels, for the channels of a group from `column` on.
  void store(const IntegerConv& conv, const simd::ByteLoops& loops, Int group, Int column,
             Int columns, Int pixel, Int pixels, const std::int32_t* sums, Int pitch) const {
    simd::Requantization to = output;
    to.y += (group * conv.y_step + column) * item_size(to.dtype);
    if (to.table != nullptr) to.table += group * conv.table_step + column;
    to.rows += pixel;
    loops.requantize(sums, pitch, pixels, columns, to);
  }
};

struct IntegerAlgorithm {
  Algorithm kind;
  std::string detail;
  ChannelBlocks blocks;
  Workload workload{};

  /// The bytes of the packed weights, and how to make one block's.
  Int packed_bytes = 0;
  std::function<void(const void* weights, Int block, std::byte* packed)> pack{};

  std::function<Int(const Dims& size)> scratch_bytes{};
  std::function<void(IntegerJob)> run{};
};

/// Packs `columns` columns of B into panels. value(k, column) is given k below `terms`.
template <class F>
void pack_integers(const simd::IntegerGemmConfig& config, Int terms, Int columns, std::byte* packed,
                   const F& value) {
  const auto pack = [&]<class B>(B* to) {
    const Int group = config.group();
    for (Int first = 0; first < columns; first += config.panel_width) {
      const Int end = std::min(first + config.panel_width, round_up(columns, config.lanes));
      for (Int k = 0; k < terms; k += group) {
        for (Int column = first; column < end; ++column) {
          for (Int i = k; i < k + group; ++i)
            *to++ = static_cast<B>(column < columns && i < terms ? value(i, column) : 0);
        }
      }
    }
  };
  if (config.b == DType::int8) {
    pack(reinterpret_cast<std::int8_t*>(packed));
  } else {
    pack(reinterpret_cast<std::int16_t*>(packed));
  }
}

/// The cycles for `count` products whose depth is in groups.
double integer_gemm_cycles(const simd::IntegerGemmConfig& config, Int rows, Int columns, Int depth,
                           double count);

/// Calls convert(from, at, count) for runs that make up Staging's copy of what an output tile
/// reads, from element `at` on. They come straight from x if they can, and otherwise from `copy`.
template <class F>
void for_each_staged_run(const Staging& staging, const ConvGeometry& tile, const std::uint8_t* x,
                         std::uint8_t zero, std::uint8_t* copy, const F& convert) {
  const Grid source = tile.spanned();
  if (staging.im2col != std::array<bool, 4>{} || tile.reads_padding() ||
      source.stride[kWidth] != source.channels) {
    staging.copy(tile, x, zero, copy);
    convert(copy, 0, staging.elements(tile));
    return;
  }
  const Int length = source.size[kWidth] * source.channels;
  Int at = 0;
  for_each_row(source.size, [&](const Dims& row) {
    convert(x + source.at(row), std::exchange(at, at + length), length);
  });
}

/// That copy as int16, with the zero point taken off.
inline void stage_words(const simd::ByteLoops& loops, const Staging& staging,
                        const ConvGeometry& tile, const std::uint8_t* x, std::uint8_t zero,
                        std::uint8_t* copy, std::int16_t* to) {
  for_each_staged_run(staging, tile, x, zero, copy,
                      [&](const std::uint8_t* from, Int at, Int count) {
                        loops.widen(from, zero, to + at, count);
                      });
}

IntegerAlgorithm integer_direct(const IntegerConv& conv, const simd::IntegerGemmConfig& config);
IntegerAlgorithm integer_depthwise(const IntegerConv& conv, const simd::IntegerGemmConfig& config);
/// F(m x m, 3 x 3).
IntegerAlgorithm integer_winograd(const IntegerConv& conv, const simd::IntegerGemmConfig& config,
                                  Int m);
bool suits_integer_winograd(const IntegerConv& conv);

}  // namespace faltung::cpu
