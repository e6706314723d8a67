// Runs a method over a whole slide, divided among threads.
#pragma once

#include "cpu/conv/layouts.h"

namespace faltung::cpu {

template <class T>
class Sweep {
 public:
  Sweep(const Slide& slide, Method<T> method, int threads)
      : slide_(slide),
        method_(for_any_layout(slide, std::move(method))),
        boxes_(slide.out.size, method_.blocks.count(), method_.workload, threads),
        worker_bytes_(bytes_for<T>(slide.in.channels) + method_.scratch_bytes(boxes_.largest())) {}

  double cycles() const { return boxes_.cycles(); }
  Int scratch_bytes(int threads) const {
    return worker_bytes_ * std::min<Int>(threads, boxes_.tasks());
  }

  void pack(const Threads& threads, const T* weights, T* packed) const {
    const Int blocks = method_.blocks.count();
    threads.for_runs(blocks, method_.packed_size / blocks, [&](Int begin, Int end) {
      for (Int block = begin; block < end; ++block) method_.pack(weights, block, packed);
    });
  }

  void run(const Threads& threads, const Launch& launch, const T* weights,
           const simd::Epilogue<T>& epilogue) const {
    threads.for_each(boxes_.tasks(), [&](Int index, int worker) {
      const Boxes::Task task = boxes_[index];
      Scratch scratch(launch.scratch.as<std::byte>() + worker * worker_bytes_);
      T* padding = scratch.take<T>(slide_.in.channels);
      std::fill_n(padding, slide_.in.channels, method_.padding);
      method_.run({.box = slide_.box(task.origin, task.size),
                   .origin = task.origin,
                   .first_block = task.first_block,
                   .end_block = task.end_block,
                   .x = launch.in[0].as<const T>(),
                   .padding = padding,
                   .weights = weights,
                   .y = launch.out.as<T>(),
                   .epilogue = epilogue,
                   .scratch = scratch});
    });
  }

 private:
  Slide slide_;
  Method<T> method_;
  Boxes boxes_;
  Int worker_bytes_;
};

}  // namespace faltung::cpu
