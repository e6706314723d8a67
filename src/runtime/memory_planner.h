#pragma once

#include <span>
#include <vector>

#include "graph/element.h"

namespace faltung {

/// A buffer that is needed from step `first` through step `last`.
struct Lifetime {
  Int bytes, first, last;
};

struct ArenaLayout {
  std::vector<Int> offsets;
  Int bytes = 0;
};

/// Places buffers in one arena, at multiples of 64 bytes, so that two overlap only if their
/// lifetimes do not. It takes O(n log n) time.
ArenaLayout plan_memory(std::span<const Lifetime> buffers);

}  // namespace faltung
