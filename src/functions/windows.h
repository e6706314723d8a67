#pragma once

#include "ops/window.h"

namespace faltung {

/// Every window of a channels-first x, as (N, C, output..., taps), with `fill` for padding.
Expr windows(const Expr& x, const Shape& kernel, const Window& window, const Operand& fill);

}  // namespace faltung
