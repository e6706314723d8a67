// The loops that make and read quantised values. Where they compute in floats, they round after
// every operation and never fuse two, so every instruction set gives the same integers.
#pragma once

#include <array>
#include <cstddef>

#include "graph/indexing.h"
#include "ops/scalar.h"

namespace faltung::simd {

/// What becomes of a product's sums, as in IntegerProduct.
struct Requantization {
  DType dtype;
  /// The table at the first column, and the distance between its rows.
  const float* table;
  Int table_pitch;
  float low, high;
  /// Row i goes to the elements from rows[i] on.
  std::byte* y;
  const Int* rows;
};

/// Rows of `width` elements. They have one scale and zero point, or those of their columns.
struct ScaledRows {
  Int rows, width;
  const float* scales;
  const std::int32_t* zeros;
  bool per_column;
  /// Whether the bytes are int8.
  bool is_signed;
};

/// round(clamp((a - a_zero) * a_scale op (b - b_zero) * b_scale, lowest, highest)) + zero, where op
/// adds or multiplies.
struct BytePair {
  bool multiplies;
  std::int32_t a_zero, b_zero, zero;
  float a_scale, b_scale, lowest, highest;
};

/// What was taken off the group of four bytes that starts `at` bytes into an array.
struct Excess {
  std::int32_t at, bytes;
};

struct ByteLoops {
  using Byte = std::uint8_t;

  void (*requantize)(const std::int32_t* sums, Int pitch, Int rows, Int columns,
                     const Requantization&);
  void (*quantize)(const float* x, const ScaledRows&, Byte* y);
  void (*dequantize)(const Byte* x, const ScaledRows&, float* y);
  /// y = table[x]. y may be x.
  void (*lookup)(const Byte* table, const Byte* x, Byte* y, Int count);
  void (*combine)(const BytePair&, const Byte* a, const Byte* b, Byte* y, Int count);
  /// Output i, at y + rows[i], is the maximum of pixels[t * count + i] over the taps t.
  void (*maximum)(const Byte* const* pixels, Int taps, Int count, Int channels, Byte* y,
                  const Int* rows);
  /// y = (the sum of the rows - rows * zero) * scale.
  void (*sum)(const Byte* x, Int rows, Int pitch, Int columns, std::int32_t zero, float scale,
              float* y);
  /// Turns uint8 into int8 by taking off 128.
  void (*flip_sign)(Byte* x, Int count);
  /// Copies groups of four bytes, but lowers the second byte of each pair as far as it takes for
  /// the pair to add up to at most 255. Lists what it took off, counting from `at`, and returns the
  /// list's end. y may be x.
  Excess* (*limit_pairs)(const Byte* x, Byte* y, Int count, Int at, Excess* list);
  /// y = x - zero.
  void (*widen)(const Byte* x, Byte zero, std::int16_t* y, Int count);
  /// For each of `count` pairs of pixels, and for the channels from `first` on, the two values less
  /// their zero point, side by side.
  void (*widen_pairs)(const Byte* const* pixels, Int count, Int first, Int channels,
                      const Byte* zeros, std::int16_t* y, Int pitch);
  /// Copies a matrix whose rows are too short to be worth a call to memcpy.
  void (*copy)(const Byte* from, Int from_pitch, Byte* to, Int to_pitch, Int rows, Int columns);
  /// to[j][i] = from[i][j].
  void (*transpose)(const Byte* from, Int from_pitch, Byte* to, Int to_pitch, Int rows,
                    Int columns);
};
ByteLoops byte_loops();

}  // namespace faltung::simd
