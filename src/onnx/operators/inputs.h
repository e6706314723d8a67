// Kinds of input that several families of operators have.
#pragma once

#include "onnx/call.h"

namespace faltung::onnx {

/// The integer in an input of one element, which decides a shape or an axis.
Size one_size(Call& in, std::size_t i);

/// An input of one element, as a scalar.
Expr one_element(Call& in, std::size_t i);

/// Input `i`, which must have a float type.
Expr floats(Call& in, std::size_t i);

/// Input `i`, which must be int32 or int64, as int64.
Expr integers(Call& in, std::size_t i);

/// An integer attribute that must be given, and be at least 1.
Int positive(Call& in, const std::string& name);

/// Indices for an axis of `size`, where ONNX does not let negative ones count from the end. Those
/// are moved out of range, so that they are refused at the call.
Expr from_zero(const Expr& indices, const Size& size);

/// Refuses an x without the two leading axes of batch and channels.
void require_channels(const Expr& x);

}  // namespace faltung::onnx
