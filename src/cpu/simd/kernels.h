// The SIMD micro-kernels. They know nothing of graphs, shapes or threads.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "cpu/simd/gemm.h"
#include "ops/scalar.h"

namespace faltung::simd {

/// A matrix of terms by pixels that is never written out: the lanes of vector v of term k start at
/// data + terms[k] + vectors[v]. Both lists have kSpare valid entries beyond their ends.
template <class T>
struct Planes {
  static constexpr Int kSpare = 8;
  const T* data;
  const Int* terms;
  const Int* vectors;
  Int term_count, vector_count;
};

template <class T>
struct PlanarProducts {
  /// C = A X, for an A of few rows, `pitch` apart. The bias has an entry per row, and each row of C
  /// has room for the spare vectors.
  void (*gemm)(const T* a, Int rows, Int pitch, const Planes<T>& x, const Output<T>& c);
  /// C = A X', over the pixels whose `mask` has all bits set.
  void (*dot)(const T* a, Int rows, Int pitch, const Planes<T>& x, const T* mask,
              const Output<T>& c);
};
template <class T>
PlanarProducts<T> planar_products();
template <>
PlanarProducts<float> planar_products();
template <>
PlanarProducts<double> planar_products();

/// Windows that do not mix channels. A window's taps come in runs of `run` neighbouring pixels: tap
/// t of run k of output o of row r reads pixels[starts[r] + runs[k] + o * stride + t], and belongs
/// to output r * width + o.
template <class T>
struct Windows {
  /// `pixels` has this many entries beyond those that are read. They are only prefetched.
  static constexpr Int kSpare = 16;
  const T* const* pixels;
  std::span<const Int> starts, runs;
  Int width, run, stride, channels;
};
/// The longest run that the kernels take for rows of this many neighbouring taps.
constexpr Int longest_run(Int taps, Int stride) {
  for (const Int run : {7, 5, 3}) {
    if (taps % run == 0 && stride <= (run == 7 ? 1 : 2)) return run;
  }
  return 1;
}

template <class T>
struct Channelwise {
  /// Only `weigh` takes runs longer than 1, in float32, and weights: (vector of channels, tap,
  /// lane).
  using Combine = void (*)(const Windows<T>&, const T* weights, const Output<T>& y);
  Combine weigh, sum, maximum;
  /// Adds the gradient of `weigh` to dw. Output i has its gradient at dy + rows[i].
  void (*weigh_grad)(const Windows<T>&, const T* dy, const Int* rows, T* dw);
};
template <class T>
Channelwise<T> channelwise();
template <>
Channelwise<float> channelwise();
template <>
Channelwise<double> channelwise();

/// A tile of a fast convolution, by height and width: inputs = outputs + taps - 1.
struct TileShape {
  std::array<Int, 2> inputs, outputs, taps;
  /// For the FFT: fft_roots(), and room for a vector for each input.
  const float* roots = nullptr;
  float* work = nullptr;
};

/// A fast convolution is output(weights(w) * input(x)), where * multiplies position by position.
/// Its weight gradient is weights_grad(output_grad(dy) * input(x)). Channels are in the lanes, and
/// the positions of one channel lie `pitch` apart.
struct Transforms {
  /// From the channels at pixels[i] + offset.
  using Forward = void (*)(const TileShape&, const float* const* pixels, Int offset, Int channels,
                           float* transformed, Int pitch);
  /// A row with a negative offset is outside the image, and is not stored.
  using Backward = void (*)(const TileShape&, const float* transformed, Int pitch, Int channels,
                            const Output<float>& y);
  Forward input, weights, output_grad;
  Backward output, weights_grad;
};
/// The outputs of Winograd's tiles, by height and width. A height of 1 is for kernels of one row.
constexpr auto kWinogradTiles =
    std::to_array<std::array<int, 2>>({{1, 2}, {1, 4}, {1, 6}, {2, 2}, {2, 4}, {4, 4}, {6, 6}});
/// For the tile of that index. There are as many positions as inputs.
Transforms winograd(std::size_t tile);
/// For 3x3 outputs of a 3x3 kernel at a stride of 2, with 7x7 positions. It has no gradients.
Transforms strided_winograd();
/// For tiles whose sides are powers of two, the width at least 2. There are 3 positions for every 2
/// inputs.
Transforms fft();
/// The roots of unity for such a tile.
std::vector<float> fft_roots(const std::array<Int, 2>& inputs);

/// y[i] = f(a[i], b[i], c[i]). y may be one of the operands.
using Loop = void (*)(const void* a, const void* b, const void* c, void* y, Int count);
/// The vector loop for an operation on this type, or null if there is none.
Loop map_loop(Scalar op, DType dtype);
/// y = a ? b : c, for a of bool and elements of this many bytes.
Loop where_loop(Int item_size);

/// For matrices of any elements of 4 bytes.
struct Copies {
  using Copy = void (*)(const float* from, Int from_pitch, float* to, Int to_pitch, Int rows,
                        Int columns);
  /// to[i][j] = from[i][j];  to[i][j] = from[i][0];  to[j][i] = from[i][j].
  Copy copy, repeat, transpose;
};
Copies copies();

/// y[i] = the sum of weights[t] * x[starts[t] + i] over the taps. Without weights, it copies the
/// first tap.
using Blend = void (*)(const float* x, const Int* starts, const float* weights, Int taps, float* y,
                       Int count);
Blend blend_loop();

/// One window of a max pool's gradient: adds g to dx[t] for the first tap t at which x[t] is the
/// maximum y, or NaN.
using Route = void (*)(const void* const* x, void* const* dx, Int taps, const void* y,
                       const void* g, Int count);
Route route_loop(DType dtype);

/// Philox 4x32-10 on `blocks` counters, whose first word counts up from that of `counter`. Each
/// gives four numbers in [0, 1).
using Uniform = void (*)(std::array<std::uint32_t, 4> counter, std::uint64_t key, float* y,
                         Int blocks);
Uniform uniform_loop();

/// The instruction set that all of the above use now, such as "AVX2".
std::string target_name();

}  // namespace faltung::simd
