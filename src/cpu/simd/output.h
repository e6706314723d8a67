// Where a micro-kernel stores its results, and what it does to them first.
#pragma once

#include <limits>

#include "graph/indexing.h"

namespace faltung::simd {

/// What happens to a result on its way from registers to memory: clamp(value + addend + bias).
/// The addend lies like the output and may be the output itself. The bias has an entry per column.
template <class T>
struct Epilogue {
  const T* bias = nullptr;
  const T* addend = nullptr;
  T low = -std::numeric_limits<T>::infinity();
  T high = std::numeric_limits<T>::infinity();

  bool clamps() const {
    return low != -std::numeric_limits<T>::infinity() || high != std::numeric_limits<T>::infinity();
  }
  /// The same for an output that starts `elements` later, at column `column`.
  Epilogue shifted(Int elements, Int column) const {
    return {bias ? bias + column : nullptr, addend ? addend + elements : nullptr, low, high};
  }
};

/// Where a kernel's rows go: row i starts at data + rows[i].
template <class T>
struct Output {
  T* data;
  const Int* rows;
  Epilogue<T> epilogue{};

  Output from_column(Int column) const {
    return {data + column, rows, epilogue.shifted(column, column)};
  }
  /// For one of the parts that make up a sum: later ones add to what is there, and only the last
  /// has the bias and the clamp.
  Output for_part(bool first, bool last) const {
    Output part = *this;
    if (!first) part.epilogue.addend = data;
    if (!last) part.epilogue = {.addend = part.epilogue.addend};
    return part;
  }
};

}  // namespace faltung::simd
