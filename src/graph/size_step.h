// Taking a size's formula apart, for code that must compute it elsewhere.
#pragma once

#include <faltung/size.h>

namespace faltung {

/// One operation on two simpler sizes.
struct SizeStep {
  enum class Kind : std::uint8_t { add, multiply, floor_divide, minimum, maximum };
  Kind kind;
  Size a, b;
};

/// The last step of a size that is neither known nor a name.
SizeStep last_step(const Size& size);

}  // namespace faltung
