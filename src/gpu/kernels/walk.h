// From an item's number to offsets in several strided arrays.
#pragma once

#include "gpu/source.h"

namespace faltung::gpu {

/// An expression for each array.
using Offsets = std::vector<std::string>;

/// The positions of a shape, and for each of several arrays its strides along that shape.
struct Walk {
  Extents shape;
  std::vector<Extents> strides;

  /// The same walk with the fewest axes, and so with the fewest divisions.
  Walk merged() const;
  Walk along(const Axes& axes) const;

  /// Adds to `offsets` those of the flat position that the variable `position` holds. Returns the
  /// code that must come before they are used.
  std::string locate(Source& k, const std::string& position, Offsets& offsets) const;
};

/// Ends a kernel that runs `body`'s code at each position. Neighbouring items are neighbours on the
/// last axis.
void for_each_position(Source& k, const Walk& walk,
                       const std::function<void(const Offsets&)>& body);

}  // namespace faltung::gpu
