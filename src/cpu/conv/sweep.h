// Runs a method over a whole slide, divided among threads.
#pragma once

#include "cpu/conv/layouts.h"
#include "cpu/conv/rows.h"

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

  /// What a launch gives every box, beside x and y.
  struct Operands {
    const T* weights = nullptr;
    simd::Epilogue<T> epilogue{};
  };

  void run(const Threads& threads, const Launch& launch, const Operands& operands) const {
    threads.for_each(boxes_.tasks(), [&](Int index, int worker) {
      run_box(launch, operands, boxes_[index], boxes_[std::min(index + 1, boxes_.tasks() - 1)],
              launch.scratch + worker * worker_bytes_);
    });
  }

  /// Its runs are rows. `slides` says whether the slide tells what they read.
  static Stream stream(const std::shared_ptr<const Sweep>& self, std::size_t operand_count,
                       bool slides, const std::function<Operands(const Launch&)>& operands) {
    const Rows rows(self->slide_, self->method_.workload.granule);
    std::vector<bool> in_order(operand_count);
    in_order[0] = slides && self->slide_.in.is_compact();
    return {.writes_in_order = self->slide_.out.is_compact(),
            .reads_in_order = in_order,
            .cover = std::bind_front(&Rows::cover, rows),
            .reads = std::bind_front(&Rows::reads, rows),
            .run =
                [=](const Launch& launch, Run run) {
                  rows.for_each_box(
                      run, self->boxes_.largest(), [&](const Dims& origin, const Dims& size) {
                        const Boxes::Task task{origin, size, 0, self->method_.blocks.count()};
                        self->run_box(launch, operands(launch), task, task, launch.scratch);
                      });
                },
            .scratch_bytes = self->worker_bytes_};
  }

 private:
  void run_box(const Launch& launch, const Operands& operands, const Boxes::Task& task,
               const Boxes::Task& next, Address memory) const {
    Scratch scratch(memory.as<std::byte>());
    T* padding = scratch.take<T>(slide_.in.channels);
    std::fill_n(padding, slide_.in.channels, method_.padding);
    const T* x = launch.in[0].as<const T>();
    method_.run(
        {.box = slide_.box(task.origin, task.size),
         .origin = task.origin,
         .first_block = task.first_block,
         .end_block = task.end_block,
         .x = x,
         .padding = padding,
         .weights = operands.weights,
         .y = launch.out.as<T>(),
         .epilogue = operands.epilogue,
         .scratch = scratch,
         .next_x = slide_.in.channels_adjacent() && next.origin != task.origin ? x : nullptr,
         .next = slide_.box(next.origin, next.size).spanned()});
  }

  Slide slide_;
  Method<T> method_;
  Boxes boxes_;
  Int worker_bytes_;
};

}  // namespace faltung::cpu
