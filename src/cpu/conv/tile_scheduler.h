// Runs an algorithm over a whole geometry, divided among threads.
#pragma once

#include "cpu/conv/layouts.h"
#include "cpu/conv/rows.h"

namespace faltung::cpu {

template <class T>
class TileScheduler {
 public:
  TileScheduler(const ConvGeometry& geometry, ConvAlgorithm<T> algorithm, int threads)
      : geometry_(geometry),
        algorithm_(for_any_layout(geometry, std::move(algorithm))),
        output_tiles_(geometry.out.size, algorithm_.blocks.count(), algorithm_.workload, threads),
        worker_bytes_(bytes_for<T>(geometry.in.channels) +
                      algorithm_.scratch_bytes(output_tiles_.largest())) {}

  double cycles() const { return output_tiles_.cycles(); }
  Int scratch_bytes(int threads) const {
    return worker_bytes_ * std::min<Int>(threads, output_tiles_.tasks());
  }

  void pack(const Threads& threads, const T* weights, T* packed) const {
    const Int blocks = algorithm_.blocks.count();
    threads.for_runs(blocks, algorithm_.packed_size / blocks, [&](Int begin, Int end) {
      for (Int block = begin; block < end; ++block) algorithm_.pack(weights, block, packed);
    });
  }

  /// What a launch gives every output tile, beside x and y.
  struct Operands {
    const T* weights = nullptr;
    simd::Epilogue<T> epilogue{};
  };

  void run(const Threads& threads, const Launch& launch, const Operands& operands) const {
    threads.for_each(output_tiles_.tasks(), [&](Int index, int worker) {
      run_output_tile(launch, operands, output_tiles_[index],
                      output_tiles_[std::min(index + 1, output_tiles_.tasks() - 1)],
                      launch.scratch + worker * worker_bytes_);
    });
  }

  /// Its runs are rows. `has_window` says whether the geometry tells what they read.
  static RowKernel row_kernel(const std::shared_ptr<const TileScheduler>& self,
                              std::size_t operand_count, bool has_window,
                              const std::function<Operands(const Launch&)>& operands) {
    const Rows rows(self->geometry_, self->algorithm_.workload.granule);
    std::vector<bool> in_order(operand_count);
    in_order[0] = has_window && self->geometry_.in.is_compact();
    return {
        .writes_in_order = self->geometry_.out.is_compact(),
        .reads_in_order = in_order,
        .cover = std::bind_front(&Rows::cover, rows),
        .reads = std::bind_front(&Rows::reads, rows),
        .run =
            [=](const Launch& launch, Run run) {
              rows.for_each_output_tile(
                  run, self->output_tiles_.largest(), [&](const Dims& origin, const Dims& size) {
                    const OutputTiles::Task task{origin, size, 0, self->algorithm_.blocks.count()};
                    self->run_output_tile(launch, operands(launch), task, task, launch.scratch);
                  });
            },
        .scratch_bytes = self->worker_bytes_};
  }

 private:
  void run_output_tile(const Launch& launch, const Operands& operands,
                       const OutputTiles::Task& task, const OutputTiles::Task& next,
                       Address memory) const {
    Scratch scratch(memory.as<std::byte>());
    T* padding = scratch.take<T>(geometry_.in.channels);
    std::fill_n(padding, geometry_.in.channels, algorithm_.padding);
    const T* x = launch.in[0].as<const T>();
    algorithm_.run(
        {.output_tile = geometry_.output_tile(task.origin, task.size),
         .origin = task.origin,
         .first_block = task.first_block,
         .end_block = task.end_block,
         .x = x,
         .padding = padding,
         .weights = operands.weights,
         .y = launch.out.as<T>(),
         .epilogue = operands.epilogue,
         .scratch = scratch,
         .next_x = geometry_.in.channels_adjacent() && next.origin != task.origin ? x : nullptr,
         .next = geometry_.output_tile(next.origin, next.size).spanned()});
  }

  ConvGeometry geometry_;
  ConvAlgorithm<T> algorithm_;
  OutputTiles output_tiles_;
  Int worker_bytes_;
};

}  // namespace faltung::cpu
