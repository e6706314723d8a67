// An algorithm for a slide. It computes one box on one thread, between channels-last grids;
// threads, layouts and scratch are the business of sweep.h.
#pragma once

#include <optional>

#include "cpu/conv/boxes.h"
#include "cpu/conv/staging.h"
#include "cpu/kernels.h"
#include "cpu/panels.h"

namespace faltung::cpu {

/// The output channels in blocks of `width`, none of which crosses from one group into the next.
struct ChannelBlocks {
  Int groups, outputs, width;

  Int per_group() const { return ceil_div(outputs, width); }
  Int count() const { return groups * per_group(); }
  /// The first channel of a block; for count(), the number of channels.
  Int first_channel(Int block) const {
    return block / per_group() * outputs + block % per_group() * width;
  }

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
  Slide box;
  Int first_block, end_block;
  const T* x;
  /// One pixel of what lies outside the input.
  const T* padding;
  const T* weights;
  T* y;
  simd::Epilogue<T> epilogue;
  Scratch scratch;
};

/// Makes the job read its input from a copy, for which it takes `size` elements of scratch.
template <class T>
void stage(Job<T>& job, const Staging& staging, Int size, T padding) {
  T* copy = job.scratch.template take<T>(size);
  staging.copy(job.box, std::exchange(job.x, copy), padding, copy);
  job.box = staging.staged(job.box);
}

template <class T>
struct Method {
  std::string algorithm, detail;
  ChannelBlocks blocks;
  Workload workload{};
  /// Present if the input is to be read from a copy.
  std::optional<Staging> staging{};
  T padding = 0;

  /// The elements of the packed weights, and how to make one block's.
  Int packed_size = 0;
  std::function<void(const T* weights, Int block, T* packed)> pack{};

  std::function<Int(const Dims& size)> scratch_bytes{};
  std::function<void(Job<T>)> run{};
};

/// The scratch for a table of each pixel's taps, and a list of the pixels.
inline Int tables_bytes(Int pixels, Int taps) {
  return round_up(pixels * taps * 8, 64) + round_up(pixels * 8, 64);
}

/// Fills one panel of a group's filters. Its rows run over the taps, and within a tap, the inputs.
template <class T>
void pack_taps(const DenseConv& conv, Int group, const Panel& panel, const T* weights, T* to) {
  const Filter& f = conv.filter;
  for_each_point(conv.slide.kernel, [&](const Dims& tap) {
    fill_panel(panel, weights + f.offset + group * f.group_stride + dot(tap, f.tap_stride),
               f.inputs, f.input_stride, f.output_stride, to);
    to += f.inputs * panel.width;
  });
}

/// A packed GEMM that reads each tap's pixels where they lie. With `unfold`, it reads an im2col
/// copy of the box instead.
template <class T>
Method<T> direct(const DenseConv& conv, bool unfold);
/// For one input channel per output channel, with the channels in the lanes.
template <class T>
Method<T> depthwise(const DenseConv& conv);
template <class T>
Method<T> pooling(const Slide& slide, bool is_max);

/// Whether the kernel is 3 x 3 with stride 1, on the last two axes.
bool suits_winograd(const Slide& slide);
/// Whether Winograd's smallest box, which holds a tile for each phase of the dilation, is small.
bool dilation_fits_a_box(const Slide& slide);
/// An Error unless a forced Winograd can serve the convolution, whose forward slide this is.
void require_winograd(const Conv& op, const Request& request, const Slide& slide);
/// F(m x m, 3 x 3), for m of 2, 4 or 6. A third axis joins the channels in the products.
Method<float> winograd(const DenseConv& conv, int m);

/// The estimated cycles for `rows` rows of a product with `weights` packed weights.
template <class T>
double product_cycles(const simd::Products<T>& simd, Int rows, double weights) {
  // Two FMA units. Fewer than 4 rows leave them waiting.
  const double compute =
      static_cast<double>(std::max<Int>(rows, 4)) * weights / static_cast<double>(2 * simd.lanes);
  // Weights that the L2 cache cannot keep are fetched for every box, while the products run.
  constexpr double kBytesPerCycle = 5;
  const double bytes = weights * sizeof(T);
  const double fetch =
      bytes / kBytesPerCycle * std::min(1.0, bytes / static_cast<double>(4 * l2_bytes()));
  return std::max(compute, fetch) + 0.25 * std::min(compute, fetch);
}

}  // namespace faltung::cpu
