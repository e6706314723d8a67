// uint64, which no wider type holds, is computed on the same bits as int64. Sums and products come
// out the same, and these functions make up for what does not.
#pragma once

#include "graph/node.h"
#include "ops/scalar.h"

namespace faltung {

/// x in its type for computing, with its values in the same order. Those of uint64 are 2^63 less.
Expr ordered(const Expr& x);
/// The value of `dtype` that `ordered` turns into y.
Expr from_ordered(const Expr& y, DType dtype);

/// Integers as int64. A uint64 that does not fit becomes the largest, not a negative index.
Expr saturated_int64(const Expr& x);

/// A scalar operation on uint64 operands of one shape. For one operand, b is a.
Expr unsigned_map(Scalar op, const Expr& a, const Expr& b);

}  // namespace faltung
