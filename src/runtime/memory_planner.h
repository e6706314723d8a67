#pragma once

#include <span>
#include <vector>

#include "graph/element.h"

namespace faltung {

/// A buffer that is needed from step `first` through step `last`.
struct Lifetime {
  Int bytes, first, last;
};

/// An arena is one segment, unless the device cannot allocate that much at once.
struct ArenaLayout {
  struct Spot {
    std::size_t segment;
    Int offset;
  };
  std::vector<Spot> spots;
  Extents segment_bytes;
};

/// Places buffers in an arena, at multiples of `alignment`, so that two overlap only if their
/// lifetimes do not. Only a buffer that is larger by itself makes a segment exceed `largest`. It
/// takes O(n log n) time.
ArenaLayout plan_memory(std::span<const Lifetime> buffers, Int alignment, Int largest);

}  // namespace faltung
