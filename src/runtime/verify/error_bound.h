// How far a device's result may be from the reference's, element by element.
#pragma once

#include "runtime/device.h"

namespace faltung {

/// A reference value, and around each element a radius that any correct device stays within. No
/// radius means zero. An infinite one allows anything, as after an overflow.
struct ErrorBound {
  Tensor value;
  Tensor radius{};
};

/// Follows one step's expansion from exact operands, and adds each operation's rounding: an ulp or
/// a few of a function's value, and for a sum a multiple of its terms' magnitudes. A comparison
/// whose sides overlap may go either way.
ErrorBound bound_error(const Expr& step, Values operands, const Kernel& kernel);

/// Whether the operation gives one of its operands' values or a whole number, without rounding.
bool is_exact(const Expr& x);

}  // namespace faltung
