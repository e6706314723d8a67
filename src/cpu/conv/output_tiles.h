// Dividing a geometry into tasks: output tiles of output pixels times runs of output channels.
#pragma once

#include <functional>

#include "cpu/conv/geometry.h"

namespace faltung::cpu {

/// What an algorithm tells the division about itself.
struct Workload {
  /// Output tiles start at multiples of this, so that the division never changes a result.
  Dims granule{1, 1, 1, 1};
  /// Whether an output tile of this size stays in the cache. One granule is used even if it does
  /// not.
  std::function<bool(const Dims& size)> fits{};
  /// The estimated cycles for an output tile of this size and this share of the channel blocks.
  std::function<double(const Dims& size, double share)> cycles{};
};

/// Into how many parts each axis of the output is cut, and its channels.
struct Tiling {
  Dims parts;
  Int channel_parts;

  bool operator==(const Tiling&) const = default;
};

/// The tasks of one tiling.
class OutputTiles {
 public:
  struct Task {
    Dims origin, size;
    Int first_block, end_block;
  };

  /// An axis is cut into no more parts than it has granules.
  OutputTiles(const Dims& size, const Dims& granule, Int channel_blocks, const Tiling& tiling);

  const Tiling& tiling() const { return tiling_; }
  Int tasks() const { return product(tiling_.parts) * tiling_.channel_parts; }
  Task operator[](Int task) const;
  /// A size that no output tile exceeds.
  Dims largest() const;
  /// The estimated time until the last thread is done.
  double cycles(const Workload& workload, int threads) const;

 private:
  Dims size_, granule_, granules_{};
  Int blocks_;
  Tiling tiling_;
};

struct TimedTiling {
  Tiling tiling;
  double cycles;
};
/// The tilings that are worth weighing for this many threads, the fastest first.
std::vector<TimedTiling> rank_tilings(const Dims& size, Int channel_blocks,
                                      const Workload& workload, int threads);

}  // namespace faltung::cpu
