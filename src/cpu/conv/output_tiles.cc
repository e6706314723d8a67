#include "cpu/conv/output_tiles.h"

namespace faltung::cpu {
namespace {

// Setting up a task, and waking the other threads for more than one.
constexpr double kTaskCycles = 500;
constexpr double kDispatchCycles = 5000;

}  // namespace

OutputTiles::OutputTiles(const Dims& size, Int channel_blocks, const Workload& workload,
                         int threads)
    : size_(size), granule_(workload.granule), blocks_(channel_blocks) {
  for (int axis = 0; axis <= kWidth; ++axis) granules_[axis] = ceil_div(size[axis], granule_[axis]);
  consider(granules_, workload, threads);
  // Cut one axis as little as will fit, or a little more, and every axis before it completely.
  // Halving or quartering the rows too gives squarer output tiles, and more ways to balance the
  // threads. An output tile of several planes shares their inputs.
  for (int axis = 0; axis <= kWidth; ++axis) {
    for (const Int thickness : {1, 4, 8}) {
      if (thickness > 1 && (axis <= kDepth || size[kDepth] == 1)) break;
      for (const Int row_parts : {1, 2, 4}) {
        Dims parts = granules_;
        std::fill(parts.begin() + axis + 1, parts.end(), 1);
        parts[kDepth] = ceil_div(parts[kDepth], thickness);
        if (axis < kWidth) parts[kWidth] = std::min(row_parts, granules_[kWidth]);
        if (row_parts == 1 || (axis < kWidth && row_parts < 2 * granules_[kWidth]))
          cut(parts, axis, workload, threads);
      }
    }
  }
}

void OutputTiles::cut(Dims parts, int axis, const Workload& workload, int threads) {
  if (!workload.fits(largest(parts))) return;
  Int too_few = 0;
  for (Int enough = parts[axis]; enough - too_few > 1; parts[axis] = enough) {
    parts[axis] = (too_few + enough) / 2;
    (workload.fits(largest(parts)) ? enough : too_few) = parts[axis];
  }
  const Int most = std::min(granules_[axis], parts[axis] + 2 * Int{threads});
  for (; parts[axis] <= most; ++parts[axis]) consider(parts, workload, threads);
}

void OutputTiles::consider(const Dims& parts, const Workload& workload, int threads) {
  Dims typical{};
  double spread = 1;  // the mean output tile over the typical one
  for (int axis = 0; axis <= kWidth; ++axis) {
    const Int granules = std::max<Int>((2 * granules_[axis] / parts[axis] + 1) / 2, 1);
    typical[axis] = std::min(size_[axis], granules * granule_[axis]);
    spread *= static_cast<double>(granules_[axis]) / static_cast<double>(granules * parts[axis]);
  }
  for (Int ways = 1; ways <= std::min<Int>(blocks_, threads); ++ways) {
    const Int tasks = product(parts) * ways;
    const double share =
        static_cast<double>(ceil_div(blocks_, ways)) / static_cast<double>(blocks_);
    const double mean = spread * workload.cycles(typical, share) + kTaskCycles;
    const double longest = workload.cycles(largest(parts), share) + kTaskCycles;
    const double cycles = static_cast<double>(ceil_div(tasks, threads) - 1) * mean + longest +
                          (tasks > 1 && threads > 1 ? kDispatchCycles : 0);
    if (cycles >= cycles_) continue;
    cycles_ = cycles;
    parts_ = parts;
    channel_parts_ = ways;
  }
}

Dims OutputTiles::largest(const Dims& parts) const {
  Dims size{};
  for (int axis = 0; axis <= kWidth; ++axis) {
    size[axis] = std::min(size_[axis], ceil_div(granules_[axis], parts[axis]) * granule_[axis]);
  }
  return size;
}

OutputTiles::Task OutputTiles::operator[](Int task) const {
  Task result{};
  for (int axis = kWidth; axis >= 0; task /= parts_[axis--]) {
    const auto edge = [&](Int part) {
      return std::min(size_[axis], granules_[axis] * part / parts_[axis] * granule_[axis]);
    };
    result.origin[axis] = edge(task % parts_[axis]);
    result.size[axis] = edge(task % parts_[axis] + 1) - result.origin[axis];
  }
  // Channels vary slowest, so that a thread's tasks share their weights.
  result.first_block = blocks_ * task / channel_parts_;
  result.end_block = blocks_ * (task + 1) / channel_parts_;
  return result;
}

}  // namespace faltung::cpu
