// The values of expressions that follow from constants and sizes, and so need no run.
#pragma once

#include <faltung/expr.h>

namespace faltung::onnx {

/// Nothing if x depends on data, on a parameter or on an unknown size, or is much work.
Tensor constant_value(const Expr& x);

}  // namespace faltung::onnx
