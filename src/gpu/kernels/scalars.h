// The scalar operations and conversions, as functions that a kernel calls.
#pragma once

#include "gpu/source.h"
#include "ops/scalar.h"

namespace faltung::gpu {

/// Defines the function of (a, b) for operands of `dtype`, and returns its name.
std::string scalar_function(Source& k, Scalar op, DType dtype);

/// The expression that converts `value` as `Expr::astype` does.
std::string converted(Source& k, const std::string& value, DType from, DType to);

}  // namespace faltung::gpu
