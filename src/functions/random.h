#pragma once

#include <faltung/random.h>

namespace faltung {

/// A source with the same state, whose expressions take the streams from `first` on. So a graph
/// that is built again is the same graph.
Random from_stream(const Random& source, std::int64_t first);

}  // namespace faltung
