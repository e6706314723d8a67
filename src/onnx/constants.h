// The values of expressions that follow from constants and sizes, and so need no run.
#pragma once

#include <faltung/expr.h>

namespace faltung::onnx {

// Both give nothing if x depends on data or on a parameter, or is much work.

/// Also nothing if x depends on an unknown size.
Tensor constant_value(const Expr& x);
/// The elements as formulas over the unknown sizes. Also nothing unless they are whole numbers.
std::optional<Shape> size_values(const Expr& x);

}  // namespace faltung::onnx
