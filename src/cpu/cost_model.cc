#include "cpu/cost_model.h"

#include <unistd.h>

namespace faltung::cpu {

Int l2_bytes() {
  // Where the system does not say, or the cache is tiny or shared by a cluster, assume a usual one.
  static const Int bytes = std::clamp<Int>(sysconf(_SC_LEVEL2_CACHE_SIZE), 256 << 10, 2 << 20);
  return bytes;
}

double gemm_cycles(const simd::TileSize& tile, Int rows, Int columns, Int depth, double count,
                   Int weight_bytes) {
  using namespace cost;
  const Int tiles = ceil_div(rows, tile.tile_rows);
  const auto panel = [&](Int width) {
    // A tile with fewer sums than this waits for them.
    const Int sums = std::max(rows * ceil_div(width, tile.lanes), kFmaUnits * kFmaLatency * tiles);
    return static_cast<double>(sums * (depth + kTermsPerStore)) / kFmaUnits +
           static_cast<double>(kTile * tiles + kPanel);
  };
  const Int whole = columns / tile.panel_width;
  const Int rest = columns % tile.panel_width;
  const double compute =
      count * (static_cast<double>(whole) * panel(tile.panel_width) + (rest > 0 ? panel(rest) : 0));
  const double bytes =
      count * static_cast<double>(round_up(columns, tile.lanes) * depth * weight_bytes);
  const double streamed = std::min(1.0, bytes / static_cast<double>(kStreamedWeights * l2_bytes()));
  const double fetch = bytes / kBytesPerCycle * streamed;
  return std::max(compute, fetch) + kUnhidden * std::min(compute, fetch);
}

}  // namespace faltung::cpu
