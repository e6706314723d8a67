// Concatenating and splitting without copies. The steps that compute the parts of a concatenation
// write straight into it, and those that need some columns of a value read them where they lie.
#pragma once

#include "graph/walk.h"
#include "runtime/device.h"

namespace faltung {

/// Where a value lies inside another, which may lie inside a third.
struct ConcatAlias {
  Expr whole;
  /// In bytes.
  Int offset = 0;
  /// As in Placement.
  Int pitch = 0;
  /// Whether it is sliced from the whole, and so needs no step.
  bool is_slice = false;
};

/// The values of a sorted graph that need no memory of their own.
NodeMap<ConcatAlias> alias_in_concats(const Exprs& order, const Exprs& outputs,
                                      const Device& device);

}  // namespace faltung
