// What the quantising operators share.
#pragma once

#include "onnx/call.h"

namespace faltung::onnx {

/// A scale or a zero point, as a constant if it is one, and as a scalar if it has one element.
Expr settled(const Expr& values);

/// DynamicQuantizeLinear: x as uint8, with the scale and the zero point that span its values and 0.
std::array<Expr, 3> quantize_dynamically(const Expr& x);

}  // namespace faltung::onnx
