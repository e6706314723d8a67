#pragma once

#include <faltung/expr.h>

namespace faltung {

/// The positions first, first + step, and so on.
struct Selection {
  Size first, count;
  std::int64_t step;
};

/// What a range selects on an axis of `size`, as Python's slices do.
Selection resolve(const Range& range, const Size& size);

}  // namespace faltung
