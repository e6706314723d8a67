// Methods around methods, which copy a box's input or output in the cache to suit the inner one.
#pragma once

#include "cpu/conv/method.h"

namespace faltung::cpu {

/// Adds a copy of `elements(size)` to what a method needs. Of the output, a task copies its share.
template <class T, class AnyMethod>
void charge_copy(AnyMethod& method, const std::function<Int(const Dims&)>& elements, bool shared) {
  method.scratch_bytes = [=, own = method.scratch_bytes](const Dims& size) {
    return bytes_for<T>(elements(size)) + own(size);
  };
  method.workload.fits = [=, own = method.workload.fits](const Dims& size) {
    // A box of a few pixels would spend its time on weights and borders.
    return own(size) && bytes_for<T>(elements(size)) <= (product(size) <= 256 ? 8 : 1) * l2_bytes();
  };
  method.workload.cycles = [=, own = method.workload.cycles](const Dims& size, double share) {
    // Memory is slow to start each run of a plane.
    const double each = 1 + 40.0 / static_cast<double>(std::max<Int>(size[kWidth], 16));
    return own(size, share) + (shared ? share : 1) * each * static_cast<double>(elements(size));
  };
}

/// The method, making the copy of its input that it asks for.
template <class T>
Method<T> with_staging(const Slide& slide, Method<T> method) {
  if (!method.staging) return method;
  const Staging staging = *std::exchange(method.staging, std::nullopt);
  charge_copy<T>(
      method, [=](const Dims& size) { return staging.elements(slide.box({}, size)); }, false);
  method.run = [=, padding = method.padding, own = method.run](Job<T> job) {
    stage(job, staging, padding);
    own(job);
  };
  return method;
}

/// The method, for an input and an output of any layout.
template <class T>
Method<T> for_any_layout(const Slide& slide, Method<T> method) {
  method = with_staging(slide, std::move(method));
  if (method.any_layout || slide.out.channels_adjacent()) return method;
  charge_copy<T>(
      method,
      [channels = slide.out.channels](const Dims& size) { return product(size) * channels; }, true);
  method.run = [blocks = method.blocks, own = method.run](Job<T> job) {
    const Grid compact = Grid::compact(job.box.out.size, job.box.out.channels);
    const Grid whole = std::exchange(job.box.out, compact);
    T* y = std::exchange(job.y, job.scratch.template take<T>(compact.pixels() * compact.channels));
    const Int first = blocks.first_channel(job.first_block);
    const Int channels = std::min(blocks.first_channel(job.end_block), compact.channels) - first;
    if (job.epilogue.addend != nullptr)
      copy_channels(std::exchange(job.epilogue.addend, job.y), whole, job.y, compact, first,
                    channels);
    own(job);
    copy_channels(job.y, compact, y, whole, first, channels);
  };
  return method;
}

}  // namespace faltung::cpu
