// Algorithms for the weight gradient. Each adds one box of pixels to a sum that it lays out as it
// likes, and in the end turns that sum into dw.
#pragma once

#include "cpu/conv/method.h"

namespace faltung::cpu {

template <class T>
struct GradMethod {
  std::string algorithm, detail;
  ChannelBlocks blocks;
  Workload workload{};
  /// Present if x is to be read from a copy.
  std::optional<Staging> staging{};
  /// Whether dy must have its channels side by side.
  bool needs_adjacent_dy = false;
  Int sum_size = 0;

  std::function<Int(const Dims& size)> scratch_bytes{};
  /// The job's `weights` is dy and its `y` is the sum, which is also the addend after the first
  /// box.
  std::function<void(Job<T>)> add{};
  std::function<void(const T* sum, Int block, T* dw)> store{};
};

/// One product over the pixels, from a padded copy of the box or with `unfold` an im2col copy.
template <class T>
GradMethod<T> direct_grad(const DenseConv& conv, bool unfold);
template <class T>
GradMethod<T> depthwise_grad(const DenseConv& conv);
/// Sums in Winograd's transformed domain, and transforms back once. m is 2 or 4.
GradMethod<float> winograd_grad(const DenseConv& conv, int m);

/// The reverse of pack_taps: from one panel to the layout of the weights.
template <class T>
void unpack_taps(const DenseConv& conv, Int group, const Panel& panel, const T* from, T* weights) {
  const Filter& f = conv.filter;
  weights += f.offset + group * f.group_stride + panel.first * f.output_stride;
  for_each_point(conv.slide.kernel, [&](const Dims& tap) {
    copy_matrix(from, weights + dot(tap, f.tap_stride), {f.inputs, panel.width, f.input_stride},
                {panel.columns, 1, f.output_stride});
    from += f.inputs * panel.width;
  });
}

}  // namespace faltung::cpu
