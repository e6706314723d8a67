// How far a device's result may be from the reference's, element by element.
#pragma once

#include "graph/node.h"

namespace faltung {

/// A reference value, and around each element a radius that any correct device stays within. No
/// radius means zero. An infinite one allows anything, as after an overflow.
struct Enclosure {
  Tensor value;
  Tensor radius{};
};

/// Ends the detail of a kernel whose products may round their operands to TF32's 11 bits.
inline constexpr const char* kUsesTf32 = "TF32";

/// What a step's error depends on, besides its operands.
struct Method {
  std::string_view algorithm;
  bool uses_tf32 = false;
};

/// Follows one step's expansion from exact operands, and adds each operation's rounding: an ulp or
/// a few of a function's value, and for a sum a multiple of its terms' magnitudes. A comparison
/// whose sides overlap may go either way.
Enclosure enclose(const Expr& step, Values operands, const Method& method);

/// Whether the operation gives one of its operands' values or a whole number, without rounding.
bool is_exact(const Expr& x);

}  // namespace faltung
