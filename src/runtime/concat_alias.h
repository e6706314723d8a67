// Concatenation without copies: the steps that compute its parts write straight into it.
#pragma once

#include "graph/walk.h"
#include "runtime/device.h"

namespace faltung {

/// Where a value lies inside a concatenation, which itself lies inside none.
struct ConcatAlias {
  Expr whole;
  /// In bytes.
  Int offset = 0;
  /// As in Placement.
  Int pitch = 0;
};

/// The values of a sorted graph that can be computed in their place.
NodeMap<ConcatAlias> alias_in_concats(const Exprs& order, const Exprs& outputs,
                                      const Device& device);

}  // namespace faltung
