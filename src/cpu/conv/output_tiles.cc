#include "cpu/conv/output_tiles.h"

#include "cpu/cost_model.h"

namespace faltung::cpu {
namespace {

/// The finest cuts from which to search along `axis`: every axis before it is cut completely, and
/// those after it not at all. Two variants join them. Several planes together share their inputs,
/// and halved or quartered rows give squarer tiles and more ways to balance the threads.
std::vector<Dims> starting_cuts(const Dims& granules, int axis, bool has_depth) {
  std::vector<Dims> cuts;
  for (const Int planes : {1, 4, 8}) {
    if (planes > 1 && (axis <= kDepth || !has_depth)) break;
    for (const Int row_parts : {1, 2, 4}) {
      if (row_parts > 1 && (axis == kWidth || row_parts >= 2 * granules[kWidth])) break;
      Dims& parts = cuts.emplace_back(granules);
      std::fill(parts.begin() + axis + 1, parts.end(), 1);
      parts[kDepth] = ceil_div(parts[kDepth], planes);
      if (axis < kWidth) parts[kWidth] = std::min(row_parts, granules[kWidth]);
    }
  }
  return cuts;
}

/// The fewest parts of one axis with which `fits` still holds, by bisection.
template <class Fits>
Int fewest_parts(Dims parts, int axis, const Fits& fits) {
  Int too_few = 0;
  Int enough = parts[axis];
  while (enough - too_few > 1) {
    parts[axis] = (too_few + enough) / 2;
    if (fits(parts)) {
      enough = parts[axis];
    } else {
      too_few = parts[axis];
    }
  }
  return enough;
}

}  // namespace

std::vector<TimedTiling> rank_tilings(const Dims& size, Int channel_blocks,
                                      const Workload& workload, int threads) {
  const auto tiles = [&](const Tiling& tiling) {
    return OutputTiles(size, workload.granule, channel_blocks, tiling);
  };
  const auto fits = [&](const Dims& parts) { return workload.fits(tiles({parts, 1}).largest()); };
  std::vector<TimedTiling> all;
  const auto add = [&](const Dims& parts) {
    for (Int ways = 1; ways <= std::min<Int>(channel_blocks, threads); ++ways) {
      all.push_back({{parts, ways}, tiles({parts, ways}).cycles(workload, threads)});
    }
  };

  const Dims granules = tiles({size, 1}).tiling().parts;
  add(granules);
  for (int axis = 0; axis <= kWidth; ++axis) {
    for (Dims parts : starting_cuts(granules, axis, size[kDepth] > 1)) {
      if (!fits(parts)) continue;
      // A few more parts than the cache needs may divide better among the threads.
      const Int fewest = fewest_parts(parts, axis, fits);
      const Int most = std::min(granules[axis], fewest + 2 * Int{threads});
      for (parts[axis] = fewest; parts[axis] <= most; ++parts[axis]) add(parts);
    }
  }
  std::ranges::stable_sort(all, {}, &TimedTiling::cycles);
  return all;
}

OutputTiles::OutputTiles(const Dims& size, const Dims& granule, Int channel_blocks,
                         const Tiling& tiling)
    : size_(size), granule_(granule), blocks_(channel_blocks), tiling_(tiling) {
  for (int axis = 0; axis <= kWidth; ++axis) {
    granules_[axis] = ceil_div(size[axis], granule[axis]);
    tiling_.parts[axis] = std::min(tiling.parts[axis], granules_[axis]);
  }
}

double OutputTiles::cycles(const Workload& workload, int threads) const {
  const auto& [parts, ways] = tiling_;
  Dims typical{};
  double spread = 1;  // the mean output tile over the typical one
  for (int axis = 0; axis <= kWidth; ++axis) {
    const Int granules = std::max<Int>((2 * granules_[axis] / parts[axis] + 1) / 2, 1);
    typical[axis] = std::min(size_[axis], granules * granule_[axis]);
    spread *= static_cast<double>(granules_[axis]) / static_cast<double>(granules * parts[axis]);
  }
  const double share = static_cast<double>(ceil_div(blocks_, ways)) / static_cast<double>(blocks_);
  const double mean = spread * workload.cycles(typical, share) + cost::kTask;
  const double longest = workload.cycles(largest(), share) + cost::kTask;
  return static_cast<double>(ceil_div(tasks(), threads) - 1) * mean + longest +
         (tasks() > 1 && threads > 1 ? cost::kDispatch : 0);
}

Dims OutputTiles::largest() const {
  Dims size{};
  for (int axis = 0; axis <= kWidth; ++axis) {
    const Int granules = ceil_div(granules_[axis], tiling_.parts[axis]);
    size[axis] = std::min(size_[axis], granules * granule_[axis]);
  }
  return size;
}

OutputTiles::Task OutputTiles::operator[](Int task) const {
  Task result{};
  for (int axis = kWidth; axis >= 0; --axis) {
    const Int parts = tiling_.parts[axis];
    const auto edge = [&](Int part) {
      return std::min(size_[axis], granules_[axis] * part / parts * granule_[axis]);
    };
    result.origin[axis] = edge(task % parts);
    result.size[axis] = edge(task % parts + 1) - result.origin[axis];
    task /= parts;
  }
  // Channels vary slowest, so that a thread's tasks share their weights.
  result.first_block = blocks_ * task / tiling_.channel_parts;
  result.end_block = blocks_ * (task + 1) / tiling_.channel_parts;
  return result;
}

}  // namespace faltung::cpu
