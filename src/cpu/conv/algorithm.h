// An algorithm for a geometry. It computes one output tile on one thread, between channels-last
// grids; threads, layouts and scratch are the business of tile_scheduler.h.
#pragma once

#include <optional>

#include "cpu/conv/output_tiles.h"
#include "cpu/conv/staging.h"
#include "cpu/multiplier.h"
#include "cpu/panels.h"

namespace faltung::cpu {

struct Transform;

/// Floats that fill an odd number of cache lines, so that runs this far apart use different sets.
inline Int odd_lines(Int floats) { return (ceil_div(floats, 16) | 1) * 16; }

/// The output channels in blocks of `width`, none of which crosses from one group into the next.
struct ChannelBlocks {
  Int groups, outputs, width;

  Int per_group() const { return ceil_div(outputs, width); }
  Int count() const { return groups * per_group(); }
  /// The first channel of a block; for count(), the number of channels.
  Int first_channel(Int block) const {
    return block / per_group() * outputs + block % per_group() * width;
  }

  Int columns(Int block) const { return first_channel(block + 1) - first_channel(block); }

  /// Calls f(group, first, columns) for the part of each group that these blocks cover.
  template <class F>
  void for_each_group(Int first_block, Int end_block, const F& f) const {
    for (Int block = first_block; block < end_block;) {
      const Int group = block / per_group();
      const Int next = std::min(end_block, (group + 1) * per_group());
      f(group, block % per_group() * width, first_channel(next) - first_channel(block));
      block = next;
    }
  }
};

template <class T>
struct Job {
  ConvGeometry output_tile;
  /// Where the output tile starts in the output.
  Dims origin{};
  Int first_block, end_block;
  const T* x;
  /// One pixel of what lies outside the input.
  const T* padding;
  const T* weights;
  T* y;
  simd::Epilogue<T> epilogue;
  Scratch scratch;
  /// The input that the next output tile will probably read, if that is known and channels-last.
  const T* next_x = nullptr;
  Grid next{};
};

/// Makes the job read its input from a copy in its scratch.
template <class T>
void stage(Job<T>& job, const Staging& staging, T padding) {
  T* copy = job.scratch.template take<T>(staging.elements(job.output_tile));
  staging.copy(job.output_tile, std::exchange(job.x, copy), padding, copy);
  job.output_tile = staging.staged(job.output_tile);
}

template <class T>
struct ConvAlgorithm {
  /// None for a pool.
  std::optional<Algorithm> kind;
  std::string detail;
  ChannelBlocks blocks;
  Workload workload{};
  /// Present if the input is to be read from a copy.
  std::optional<Staging> staging{};
  T padding = 0;
  /// Whether it also reads and writes channels-first grids.
  bool any_layout = false;

  /// The elements of the packed weights, and how to make one block's. Without `pack`, a job has the
  /// weights as they are.
  Int packed_size = 0;
  std::function<void(const T* weights, Int block, T* packed)> pack{};

  std::function<Int(const Dims& size)> scratch_bytes{};
  std::function<void(Job<T>)> run{};
};

template <class T>
using Maker = std::function<ConvAlgorithm<T>(const DenseConv&)>;

/// Calls f(plain, packed, rows) for matrices that make up one panel of a group's filters, with the
/// strides of `rows` from the weights to the panel. A panel's rows run over the taps, and within a
/// tap, the inputs.
template <class F>
void for_each_slice(const DenseConv& conv, Int group, const Panel& panel, const F& f) {
  const Filter& w = conv.filter;
  const Int start = w.offset + group * w.group_stride + panel.first * w.output_stride;
  const Int tap_size = w.inputs * panel.width;
  Dims slices = conv.geometry.kernel;
  const Int taps = w.inputs < slices[kWidth] ? std::exchange(slices[kWidth], 1) : 1;
  Int packed = 0;
  for_each_point(slices, [&](const Dims& tap) {
    const Int plain = start + dot(tap, w.tap_stride);
    if (taps == 1) f(plain, packed, CopyAxis{w.inputs, w.input_stride, panel.width});
    for (Int i = 0; i < w.inputs && taps > 1; ++i)
      f(plain + i * w.input_stride, packed + i * panel.width,
        CopyAxis{taps, w.tap_stride[kWidth], tap_size});
    packed += taps * tap_size;
  });
}

template <class T>
void pack_taps(const DenseConv& conv, Int group, const Panel& panel, const T* weights, T* to) {
  if (panel.columns < panel.width)
    std::fill_n(to, conv.geometry.taps() * conv.filter.inputs * panel.width, T{0});
  for_each_slice(conv, group, panel, [&](Int plain, Int packed, const CopyAxis& rows) {
    copy_matrix(weights + plain, to + packed, rows, {panel.columns, conv.filter.output_stride, 1});
  });
}

template <class T>
void unpack_taps(const DenseConv& conv, Int group, const Panel& panel, const T* from, T* weights) {
  for_each_slice(conv, group, panel, [&](Int plain, Int packed, const CopyAxis& rows) {
    copy_matrix(from + packed, weights + plain, {rows.size, rows.to, rows.from},
                {panel.columns, 1, conv.filter.output_stride});
  });
}

/// A packed GEMM that reads each tap's pixels where they lie.
template <class T>
ConvAlgorithm<T> direct(const DenseConv& conv, const BFloat16Config& rounding);
/// The same on an im2col copy of the output tile.
template <class T>
ConvAlgorithm<T> im2col(const DenseConv& conv, const BFloat16Config& rounding);
/// For one input channel per output channel, with the channels in the lanes.
template <class T>
ConvAlgorithm<T> depthwise(const DenseConv& conv);
template <class T>
ConvAlgorithm<T> pooling(const ConvGeometry& geometry, bool is_max);
/// For few output channels in each group, with pixels in the lanes.
template <class T>
ConvAlgorithm<T> planar(const DenseConv& conv);
bool suits_planar(const DenseConv& conv);
/// Winograd's or the FFT.
ConvAlgorithm<float> winograd_or_fft(const DenseConv& conv, const Transform& transform,
                                     bool packs_late);
/// The input gradient of a strided convolution, from an algorithm for each of its phases.
template <class T>
ConvAlgorithm<T> interleaved(const DenseConv& forward, const std::vector<Phase>& phases,
                             const Maker<T>& make);

}  // namespace faltung::cpu
