// Runs a method over a whole slide: divides it among threads, and where a side is channels-first,
// transposes one box at a time in the cache.
#pragma once

#include "cpu/conv/method.h"

namespace faltung::cpu {

template <class T>
class Sweep {
 public:
  Sweep(const Slide& slide, Method<T> method, int threads)
      : slide_(slide),
        method_(std::move(method)),
        boxes_(slide.out.size, method_.blocks.count(), with_copies(), threads),
        copy_bytes_(copy_bytes(boxes_.largest())),
        worker_bytes_(round_up(slide.in.channels * Int{sizeof(T)}, 64) + copy_bytes_.in +
                      copy_bytes_.out + method_.scratch_bytes(boxes_.largest())) {}

  const Method<T>& method() const { return method_; }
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
      run_box({.box = slide_.box(task.origin, task.size),
               .first_block = task.first_block,
               .end_block = task.end_block,
               .x = launch.in[0].as<const T>(),
               .padding = nullptr,
               .weights = weights,
               .y = launch.out.as<T>(),
               .epilogue = epilogue,
               .scratch = Scratch(launch.scratch.as<std::byte>() + worker * worker_bytes_)});
    });
  }

 private:
  struct CopyBytes {
    Int in, out;
  };

  CopyBytes copy_bytes(const Dims& size) const {
    const auto bytes = [](const Grid& grid) {
      return round_up(
          (element_count({grid.size.begin(), grid.size.end()}) * grid.channels * sizeof(T)).value(),
          64);
    };
    const Slide box = slide_.box({}, size);
    return {method_.staging ? bytes(method_.staging->staged(box).in) : 0,
            box.out.channels_adjacent() ? 0 : bytes(box.out)};
  }

  /// The method's workload, with the room and the time that the copies take.
  Workload with_copies() const {
    const Workload& own = method_.workload;
    const auto fits = [this](const Dims& size) {
      if (!method_.workload.fits(size)) return false;
      // A box of a few pixels would spend its time on weights and borders.
      const CopyBytes bytes = copy_bytes(size);
      return bytes.in + bytes.out <= (product(size) <= 256 ? 8 : 1) * l2_bytes();
    };
    const auto cycles = [this](const Dims& size, double share) {
      const CopyBytes bytes = copy_bytes(size);
      return method_.workload.cycles(size, share) +
             (static_cast<double>(bytes.in) + share * static_cast<double>(bytes.out)) / sizeof(T);
    };
    return {own.granule, fits, cycles};
  }

  void run_box(Job<T> job) const {
    T* padding = job.scratch.template take<T>(slide_.in.channels);
    std::fill_n(padding, slide_.in.channels, method_.padding);
    job.padding = padding;
    if (method_.staging)
      stage(job, *method_.staging, copy_bytes_.in / Int{sizeof(T)}, method_.padding);
    if (job.box.out.channels_adjacent()) {
      method_.run(job);
      return;
    }
    const Grid target =
        std::exchange(job.box.out, Grid::compact(job.box.out.size, job.box.out.channels));
    T* y = std::exchange(job.y, job.scratch.template take<T>(copy_bytes_.out / Int{sizeof(T)}));
    const Int first = method_.blocks.first_channel(job.first_block);
    const Int channels = method_.blocks.first_channel(job.end_block) - first;
    if (job.epilogue.addend != nullptr) {
      copy_channels(job.epilogue.addend, target, job.y, job.box.out, first, channels);
      job.epilogue.addend = job.y;
    }
    method_.run(job);
    copy_channels(job.y, job.box.out, y, target, first, channels);
  }

  Slide slide_;
  Method<T> method_;
  Boxes boxes_;
  CopyBytes copy_bytes_;
  Int worker_bytes_;
};

}  // namespace faltung::cpu
