// Products of 8-bit and 16-bit integers, with int32 sums. None of them saturates, so they all give
// the same sums.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "cpu/simd/gemm.h"

namespace faltung::simd {

/// Four more bytes for one group of terms of one row of A.
struct ExtraGroup {
  std::int32_t row, group, bytes;
};

/// sums = start + A B. The instructions multiply a group of neighbouring terms at once, so A is
/// read in groups of 4 bytes: segment s of row i is `depth` groups at a + rows[i] + shifts[s].
///
/// B is packed in panels as in Gemm, but each of its elements is one column's group of weights.
struct IntegerGemm {
  /// The columns fill whole vectors.
  Int row_count, columns, segments, depth;
  const std::byte* a;
  const Int* rows;
  const Int* shifts;
  const std::byte* b;
  /// An entry for each column, or null for zeros.
  const std::int32_t* start;
  std::int32_t* sums;
  Int pitch;
  /// Memory to fetch meanwhile, such as the next weights.
  const std::byte* ahead = nullptr;
  Int ahead_bytes = 0;
  /// Further terms: what was taken off A to limit its pairs.
  std::span<const ExtraGroup> extras{};
};

struct IntegerGemmConfig : TileSize {
  const char* name;
  /// A is uint8 or int8, in groups of 4, or int16, in groups of 2. B is int8 or int16.
  DType a, b;
  /// The time for one vector of groups, with that of a float32 multiply-add as 1.
  double cost;
  void (*gemm)(const IntegerGemm&);
  /// The same, but each column has its own A, and these lie side by side. The depth is 1. It is
  /// null unless A and B are int16.
  void (*depthwise)(const IntegerGemm&) = nullptr;
  /// Whether A must have been through ByteLoops::limit_pairs.
  bool needs_limited_pairs = false;

  Int group() const { return 4 / item_size(a); }
  Int group_bytes_of_b() const { return group() * item_size(b); }
};

/// All that this CPU can run. They include a slow, plain twin of each dot product instruction that
/// it lacks, so that every CPU can test the code around those instructions.
std::vector<IntegerGemmConfig> integer_gemm_configs();

/// Winograd's F(m x m, 3 x 3) in integers. Its fractions are multiplied out, and the results are
/// divided again at the end, so it is exact.
struct IntegerWinograd {
  /// The transformed weights are G w G'.
  std::vector<std::array<int, 3>> g;
  /// From the (m + 2)^2 pixels of a tile, to as many positions `pitch` apart.
  void (*input)(const std::int16_t* x, Int row_pitch, Int channels, std::int16_t* to, Int pitch);
  /// From those positions to the sums of m^2 pixels. The columns fill whole vectors.
  void (*output)(const std::int32_t* from, Int pitch, Int columns, std::int32_t* sums,
                 Int row_pitch);

  /// Sums must be smaller than this, since they carry a factor of 4 until the end.
  static constexpr Int kSumLimit = Int{1} << 29;
};
/// For an m of 2 or 4. The inputs must lie within 255 of each other and of 0, and the weights must
/// fit int8.
IntegerWinograd integer_winograd(Int m);

}  // namespace faltung::simd
