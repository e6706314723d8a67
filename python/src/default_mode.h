// Noticing that a batch norm or a dropout is to be trained, but nobody passed `training`.
#pragma once

#include "convert.h"

namespace faltung::python {

/// y comes from something with a training mode, which was applied to x without that argument.
void note_default_mode(const Expr& x, const Expr& y);
/// Warns if the loss is computed from such a y.
void warn_of_default_mode(const Expr& loss);

}  // namespace faltung::python
