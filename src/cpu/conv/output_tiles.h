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

class OutputTiles {
 public:
  struct Task {
    Dims origin, size;
    Int first_block, end_block;
  };

  /// The division that should finish soonest on this many threads.
  OutputTiles(const Dims& size, Int channel_blocks, const Workload& workload, int threads);

  Int tasks() const { return product(parts_) * channel_parts_; }
  Task operator[](Int task) const;
  /// A size that no output tile exceeds.
  Dims largest() const { return largest(parts_); }
  /// The estimated time until the last thread is done.
  double cycles() const { return cycles_; }

 private:
  Dims largest(const Dims& parts) const;
  void cut(Dims parts, int axis, const Workload& workload, int threads);
  void consider(const Dims& parts, const Workload& workload, int threads);

  Dims size_, granule_, granules_{}, parts_{};
  Int blocks_;
  Int channel_parts_ = 1;
  double cycles_ = std::numeric_limits<double>::infinity();
};

}  // namespace faltung::cpu
