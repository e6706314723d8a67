// Runs an algorithm over a whole geometry, divided among threads.
#pragma once

#include "cpu/column_sums.h"
#include "cpu/conv/layouts.h"
#include "cpu/conv/prologue.h"
#include "cpu/conv/rows.h"
#include "cpu/epilogue.h"

namespace faltung::cpu {

template <class T>
class TileScheduler {
 public:
  /// The algorithm has been through for_any_layout, and is charged for the request's prologue.
  TileScheduler(const Request& request, const ConvGeometry& geometry, ConvAlgorithm<T> algorithm,
                const Tiling& tiling)
      : geometry_(geometry),
        algorithm_(std::move(algorithm)),
        prologue_(Prologue::of(request)),
        epilogue_(request),
        output_tiles_(geometry.out.size, algorithm_.workload.granule, algorithm_.blocks.count(),
                      tiling),
        worker_bytes_(std::max(epilogue_.scratch_bytes(),
                               bytes_for<T>(geometry.in.channels) +
                                   algorithm_.scratch_bytes(output_tiles_.largest()))) {
    if (!has_reduction(request)) return;

    Dims last = output_tiles_.largest();
    for (Int& size : last) --size;
    sums_.emplace(*request.whole, output_tiles_.tasks(),
                  geometry.out.at(last) / geometry.out.channels + 1);
  }

  const NodeEpilogue& epilogue() const { return epilogue_; }
  const ConvAlgorithm<T>& algorithm() const { return algorithm_; }
  Int scratch_bytes(int threads) const {
    return sums_bytes() + worker_bytes_ * std::min<Int>(threads, output_tiles_.tasks());
  }

  void pack(const Threads& threads, const T* weights, T* packed) const {
    const Int blocks = algorithm_.blocks.count();
    threads.for_runs(blocks, algorithm_.packed_size / blocks, [&](Int begin, Int end) {
      for (Int block = begin; block < end; ++block) algorithm_.pack(weights, block, packed);
    });
  }

  void run(const Threads& threads, const Launch& launch) const {
    const std::vector<Address> summed = sums_ ? sums_->operands(launch) : std::vector<Address>();
    threads.for_each(output_tiles_.tasks(), [&](Int index, int worker) {
      const OutputTiles::Task task = output_tiles_[index];
      run_output_tile(launch, task, output_tiles_[std::min(index + 1, output_tiles_.tasks() - 1)],
                      launch.scratch + sums_bytes() + worker * worker_bytes_);
      if (!sums_) return;
      const Grid out = geometry_.output_tile(task.origin, task.size).out;
      ColumnSums::Task sums = sums_->start(index, summed, launch.scratch, channels_of(task));
      for_each_run(out,
                   [&](Run run) { sums.add({run.first / out.channels, run.end / out.channels}); });
    });
    if (sums_) sums_->finish(threads, launch);
  }

  /// Its runs are rows. `has_window` says whether the geometry tells what they read.
  static RowKernel row_kernel(const std::shared_ptr<const TileScheduler>& self,
                              std::size_t operand_count, bool has_window) {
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
                    self->run_output_tile(launch, task, task, launch.scratch);
                  });
            },
        .scratch_bytes = self->worker_bytes_};
  }

 private:
  Int sums_bytes() const { return sums_ ? sums_->scratch_bytes() : 0; }

  Run channels_of(const OutputTiles::Task& task) const {
    const ChannelBlocks& blocks = algorithm_.blocks;
    return {blocks.first_channel(task.first_block),
            std::min(blocks.first_channel(task.end_block), geometry_.out.channels)};
  }

  void run_output_tile(const Launch& launch, const OutputTiles::Task& task,
                       const OutputTiles::Task& next, Address memory) const {
    Scratch scratch(memory.as<std::byte>());
    T* padding = scratch.take<T>(geometry_.in.channels);
    std::fill_n(padding, geometry_.in.channels, algorithm_.padding);
    ConvGeometry tile = geometry_.output_tile(task.origin, task.size);
    const T* x = prologue_ ? static_cast<const T*>(prologue_->compute(launch, tile, scratch))
                           : launch.in[0].as<const T>();
    const Int first = channels_of(task).first;
    const Int end = channels_of(task).end;
    const bool knows_next =
        !prologue_ && geometry_.in.channels_adjacent() && next.origin != task.origin;
    simd::Epilogue<T> epilogue = epilogue_.template in_registers<T>(launch);
    if (epilogue.addend != nullptr && epilogue_.residual_pitch() != epilogue_.pitch()) {
      // The micro-kernels need a residual that lies like the result.
      copy_channels(epilogue.addend, with_pitch(tile.out, epilogue_.residual_pitch()),
                    launch.out.as<T>(), tile.out, first, end - first);
      epilogue.addend = launch.out.as<T>();
    }
    algorithm_.run({.output_tile = tile,
                    .origin = task.origin,
                    .first_block = task.first_block,
                    .end_block = task.end_block,
                    .x = x,
                    .padding = padding,
                    .weights = launch.in.size() > 1 ? launch.in[1].as<const T>() : nullptr,
                    .y = launch.out.as<T>(),
                    .epilogue = epilogue,
                    .scratch = scratch,
                    .next_x = knows_next ? x : nullptr,
                    .next = geometry_.output_tile(next.origin, next.size).spanned()});
    epilogue_.finish(launch, memory, [&](const auto& finish) {
      for_each_runs(with_pitch(tile.out, 0), first, end, finish);
    });
  }

  /// Where a part of the result would lie if it had this pitch, as in Placement.
  Grid with_pitch(Grid grid, Int pitch) const {
    if (pitch == epilogue_.pitch()) return grid;
    const Int from = std::max(epilogue_.pitch(), grid.channels);
    const Int to = std::max(pitch, grid.channels);
    grid.offset = grid.offset / from * to;
    for (Int& stride : grid.stride) stride = stride / from * to;
    return grid;
  }

  /// Calls f with the largest Runs that hold some channels of a channels-last grid.
  template <class F>
  static void for_each_runs(const Grid& grid, Int first_channel, Int end_channel, const F& f) {
    Dims starts = grid.size;
    int axis = kWidth;
    // Takes the axes along which pieces this far apart follow on, and counts the pieces.
    const auto take_axes = [&](Int stride) {
      Int pieces = 1;
      for (; axis >= 0 && (grid.size[axis] == 1 || grid.stride[axis] == pieces * stride); --axis)
        pieces *= std::exchange(starts[axis], 1);
      return pieces;
    };
    const Int length = (end_channel - first_channel) * take_axes(end_channel - first_channel);
    const Int stride = axis >= 0 ? grid.stride[axis] : 0;
    const Int rows = take_axes(stride);
    for_each_point(starts, [&](const Dims& pixel) {
      const Int first = grid.at(pixel) + first_channel;
      f(Runs{{first, first + length}, rows, stride});
    });
  }

  ConvGeometry geometry_;
  ConvAlgorithm<T> algorithm_;
  std::shared_ptr<const Prologue> prologue_;
  NodeEpilogue epilogue_;
  OutputTiles output_tiles_;
  Int worker_bytes_;
  std::optional<LayerReduction> sums_;
};

}  // namespace faltung::cpu
