// Algorithms for the weight gradient. Each adds one output tile of pixels to a sum that it lays out
// as it likes, and in the end turns that sum into dw.
#pragma once

#include "cpu/conv/algorithm.h"

namespace faltung::cpu {

template <class T>
struct WeightGradAlgorithm {
  Algorithm kind;
  std::string detail;
  ChannelBlocks blocks;
  Workload workload{};
  /// Present if x is to be read from a copy.
  std::optional<Staging> staging{};
  /// Whether dy must have its channels side by side.
  bool needs_adjacent_dy = false;
  Int sum_size = 0;

  std::function<Int(const Dims& size)> scratch_bytes{};
  /// The job's `weights` is dy and its `y` is the sum, which is also the addend after the first
  /// output tile.
  std::function<void(Job<T>)> add{};
  std::function<void(const T* sum, Int block, T* dw)> store{};
  /// If present, it does both for a problem of one output tile. The job's `y` is then dw, and each
  /// block of the sum has to fit only in the scratch.
  std::function<void(Job<T>)> add_and_store{};
};

/// One product over the pixels, from a padded copy of the output tile or with `unfold` an im2col
/// copy.
template <class T>
WeightGradAlgorithm<T> direct_grad(const DenseConv& conv, bool unfold,
                                   const BFloat16Config& rounding);
template <class T>
WeightGradAlgorithm<T> depthwise_grad(const DenseConv& conv);
template <class T>
WeightGradAlgorithm<T> planar_grad(const DenseConv& conv);
/// Sums in the transformed domain, and transforms back once.
WeightGradAlgorithm<float> winograd_or_fft_grad(const DenseConv& conv, const Transform& transform);

/// The estimated cycles for an output tile to load and store a sum.
inline double sum_cycles(Int elements) {
  return static_cast<double>(elements) *
         (bytes_for<float>(elements) > l2_bytes() ? cost::kStreamedSum : cost::kCachedSum);
}

}  // namespace faltung::cpu
