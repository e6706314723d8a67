// Random choices that depend on a key alone, so that no state has to outlive a run.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <numeric>
#include <vector>

#include "command.h"

namespace faltung::cli {

/// What numbers are drawn for. As part of the key, it keeps the uses independent.
enum Purpose : std::uint8_t { kSplit, kOrder, kAugmentation, kDropout };

/// SplitMix64. The distributions of <random> differ between standard libraries.
class Draws {
 public:
  Draws(std::initializer_list<Int> key) {
    for (const Int word : key) state_ = next() ^ static_cast<std::uint64_t>(word);
  }

  std::uint64_t next() {
    std::uint64_t z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  }
  /// An integer from `low` to `high`, both included.
  Int between(Int low, Int high) { return low + static_cast<Int>(next() % (high - low + 1)); }
  /// 0 to count - 1 in a random order.
  std::vector<Int> permutation(Int count) {
    std::vector<Int> order(count);
    std::iota(order.begin(), order.end(), 0);
    for (Int i = count - 1; i > 0; --i) std::swap(order[i], order[between(0, i)]);
    return order;
  }

 private:
  std::uint64_t state_ = 0;
};

}  // namespace faltung::cli
