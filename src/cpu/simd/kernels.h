// The SIMD micro-kernels. They know nothing of graphs, shapes or threads.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <string>

#include "graph/element.h"
#include "ops/scalar.h"

namespace faltung::simd {

/// What happens to a result on its way from registers to memory: clamp(value + addend + bias).
/// The addend lies like the output and may be the output itself. The bias has an entry per column.
template <class T>
struct Epilogue {
  const T* bias = nullptr;
  const T* addend = nullptr;
  T low = -std::numeric_limits<T>::infinity();
  T high = std::numeric_limits<T>::infinity();

  /// The same for an output that starts `elements` later, at column `column`.
  Epilogue shifted(Int elements, Int column) const {
    return {bias ? bias + column : nullptr, addend ? addend + elements : nullptr, low, high};
  }
};

/// Where a kernel's rows go: row i starts at data + rows[i].
template <class T>
struct Output {
  T* data;
  const Int* rows;
  Epilogue<T> epilogue{};

  Output from_column(Int column) const {
    return {data + column, rows, epilogue.shifted(column, column)};
  }
};

/// C = A B. A row of A comes in segments that may lie anywhere, such as the pixels under the taps
/// of a filter: element k of segment s of row i is a[s * rows + i][a_offset + k * a_step].
///
/// B is packed in panels of `panel_width` columns, one after the other, each of segments * depth
/// rows. The last panel is only as wide as its columns need, in whole vectors.
template <class T>
struct Gemm {
  Int rows, columns, segments, depth;
  const T* const* a;
  Int a_offset = 0;
  Int a_step = 1;
  const T* b;
  Output<T> c;
};

/// For each row and channel, combines the `taps` values a[tap * tap_pitch + row *
/// row_pitch][channel].
template <class T>
struct Taps {
  enum class Combine : std::uint8_t { weighted_sum, sum, maximum };
  Combine combine;
  Int rows, taps, channels;
  const T* const* a;
  Int tap_pitch, row_pitch;
  /// (taps, channels), for a weighted sum.
  const T* weights;
  Output<T> c;
};

template <class T>
struct Products {
  Int lanes;
  Int tile_rows;
  Int panel_width;
  void (*gemm)(const Gemm<T>&);
  void (*taps)(const Taps<T>&);

  /// How many iterations a loop over this many channels takes: whole vectors, fours and ones.
  Int steps(Int channels) const {
    return channels / lanes + channels % lanes / 4 + channels % lanes % 4;
  }
};
template <class T>
Products<T> products();
template <>
Products<float> products();
template <>
Products<double> products();

/// The transforms of F(m x m, 3 x 3), on tiles of n = m + 2 pixels a side. The n * n transformed
/// values of one channel lie `pitch` apart.
struct Winograd {
  /// From 9 taps, which are runs of `count` values one after the other.
  void (*weights)(const float* taps, Int count, float* transformed, Int pitch);
  /// From the channels at pixels[i] + offset.
  void (*input)(const float* const* pixels, Int offset, Int channels, float* transformed,
                Int pitch);
  /// To m * m rows. A row with a negative offset is outside the image, and is not stored.
  void (*output)(const float* transformed, Int pitch, Int channels, const Output<float>& y);
  /// For the weight gradient: the transpose of `output`, from m * m pixels, and that of `weights`.
  void (*output_grad)(const float* const* pixels, Int offset, Int channels, float* transformed,
                      Int pitch);
  void (*weights_grad)(const float* transformed, Int pitch, Int count, float* taps);
};
/// m is 2, 4 or 6.
Winograd winograd(int m);

/// y[i] = f(a[i], b[i], c[i]). y may be one of the operands.
using Loop = void (*)(const void* a, const void* b, const void* c, void* y, Int count);
/// The vector loop for an operation on this type, or null if there is none.
Loop map_loop(Scalar op, DType dtype);
/// y = a ? b : c, for a of bool and elements of this many bytes.
Loop where_loop(Int item_size);

/// to[j * to_pitch + i] = from[i * from_pitch + j], for elements of 4 bytes.
using Transpose = void (*)(const float* from, Int from_pitch, float* to, Int to_pitch, Int rows,
                           Int columns);
Transpose transpose_loop();

/// One tap of a max pool's gradient: adds g to dx where x is the maximum y, or NaN, and leaves the
/// rest of g in `pending`, which may be g.
using Route = void (*)(const void* x, const void* y, const void* g, void* pending, void* dx,
                       Int count);
Route route_loop(DType dtype);

/// Philox 4x32-10 on `blocks` counters, whose first word counts up from that of `counter`. Each
/// gives four numbers in [0, 1).
using Uniform = void (*)(std::array<std::uint32_t, 4> counter, std::uint64_t key, float* y,
                         Int blocks);
Uniform uniform_loop();

/// The instruction set that all of the above use now, such as "AVX2".
std::string target_name();

}  // namespace faltung::simd
