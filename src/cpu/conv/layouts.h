// Algorithms around algorithms, which copy an output tile's input or output in the cache to suit
// the inner one.
#pragma once

#include "cpu/conv/algorithm.h"

namespace faltung::cpu {

/// Adds a copy of `elements(size)` to what an algorithm needs. Of the output, a task copies its
/// share.
template <class T, class AnyAlgorithm>
void charge_copy(AnyAlgorithm& algorithm, const std::function<Int(const Dims&)>& elements,
                 bool shared) {
  algorithm.scratch_bytes = [=, own = algorithm.scratch_bytes](const Dims& size) {
    return bytes_for<T>(elements(size)) + own(size);
  };
  algorithm.workload.fits = [=, own = algorithm.workload.fits](const Dims& size) {
    const Int caches = product(size) <= cost::kFewPixels ? cost::kSmallTileCopy : 1;
    return own(size) && bytes_for<T>(elements(size)) <= caches * l2_bytes();
  };
  algorithm.workload.cycles = [=, own = algorithm.workload.cycles](const Dims& size, double share) {
    const double each =
        1 + cost::kRunStart / static_cast<double>(std::max(size[kWidth], cost::kShortestRun));
    return own(size, share) + (shared ? share : 1) * each * static_cast<double>(elements(size));
  };
}

/// The algorithm, making the copy of its input that it asks for.
template <class T>
ConvAlgorithm<T> with_staging(const ConvGeometry& geometry, ConvAlgorithm<T> algorithm) {
  if (!algorithm.staging) return algorithm;
  const Staging staging = *std::exchange(algorithm.staging, std::nullopt);
  charge_copy<T>(
      algorithm, [=](const Dims& size) { return staging.elements(geometry.output_tile({}, size)); },
      false);
  algorithm.run = [=, padding = algorithm.padding, own = algorithm.run](Job<T> job) {
    stage(job, staging, padding);
    own(job);
  };
  return algorithm;
}

/// The algorithm, for an input and an output of any layout.
template <class T>
ConvAlgorithm<T> for_any_layout(const ConvGeometry& geometry, ConvAlgorithm<T> algorithm) {
  algorithm = with_staging(geometry, std::move(algorithm));
  if (algorithm.any_layout || geometry.out.channels_adjacent()) return algorithm;
  charge_copy<T>(
      algorithm,
      [channels = geometry.out.channels](const Dims& size) { return product(size) * channels; },
      true);
  algorithm.run = [blocks = algorithm.blocks, own = algorithm.run](Job<T> job) {
    const Grid compact = Grid::compact(job.output_tile.out.size, job.output_tile.out.channels);
    const Grid whole = std::exchange(job.output_tile.out, compact);
    T* y = std::exchange(job.y, job.scratch.template take<T>(compact.pixels() * compact.channels));
    const Int first = blocks.first_channel(job.first_block);
    const Int channels = std::min(blocks.first_channel(job.end_block), compact.channels) - first;
    if (job.epilogue.addend != nullptr)
      copy_channels(std::exchange(job.epilogue.addend, job.y), whole, job.y, compact, first,
                    channels);
    own(job);
    copy_channels(job.y, compact, y, whole, first, channels);
  };
  return algorithm;
}

}  // namespace faltung::cpu
