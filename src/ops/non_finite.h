// Finding a NaN or an Inf in data that is given, rather than computed.
#pragma once

#include <faltung/verify.h>

#include "graph/node.h"

namespace faltung {

/// The index of a flat position.
Extents unravel(Int position, const Extents& shape);

/// The first in the value of a leaf. `kind` is what the finding calls that leaf.
std::optional<Finding> find_non_finite(const std::string& kind, const Expr& leaf,
                                       const Tensor& value);

/// The first in the parameters that these depend on, or the first NaN in their constants. Masks and
/// limits hold an Inf on purpose, so that counts only if `in_any_constant`, as do literals.
std::optional<Finding> find_non_finite_weight(const Exprs& outputs, bool in_any_constant = false);

/// Warns if what is about to be saved in a file has such a weight.
void warn_of_non_finite(const std::string& file, const Exprs& saved);

}  // namespace faltung
