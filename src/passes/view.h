// Values that need not be copied, because they are another value read with strides.
#pragma once

#include <optional>

#include "ops/movement.h"

namespace faltung {

/// A value as a strided reading of one that is in memory.
struct View {
  Expr base;
  Strided access;
  std::string label = "copy";
};

/// x as a view, given its operand as one; nothing if x has to be computed.
std::optional<View> look_through(const Expr& x, View view);

}  // namespace faltung
