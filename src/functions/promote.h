// Bringing operands to one element type and one shape.
#pragma once

#include "graph/node.h"

namespace faltung {

/// The element type that the operands have together.
DType result_type(std::span<const Operand> operands);
DType result_type(const Exprs& operands);

/// The operand as an expression of `dtype`.
Expr to_expr(const Operand& operand, DType dtype);

/// The type of a sum or a product of many values. Narrow integers would soon overflow.
inline DType sum_type(DType dtype) {
  return is_float(dtype) || dtype == DType::int32 || item_size(dtype) == 8 ? dtype : DType::int64;
}
/// The type in which matrix products are computed. Narrow integers wrap to the same result from it.
inline DType product_type(DType dtype) {
  return item_size(dtype) == 1 ? DType::int32 : compute_type(dtype);
}
/// The type that real-valued functions give for `dtype`.
inline DType real_type(DType dtype) { return is_float(dtype) ? dtype : DType::float32; }

/// Calls `f` with x in the float type for computing, and rounds the result to x's own float type.
template <class F>
Expr in_real_type(const Expr& x, const F& f) {
  const DType dtype = real_type(x.dtype());
  return f(x.astype(compute_type(dtype))).astype(dtype);
}

/// The shape to which both broadcast, by NumPy's rule.
Shape broadcast_shapes(const Shape& a, const Shape& b);

/// x with leading axes added and sizes known to be 1 repeated to match `shape`. Other sizes are
/// left for the consumer's type rule to compare.
Expr stretch(const Expr& x, const Shape& shape);

/// x, whose shape is checked against `shape` now or else at the call. Errors call x `what`.
Expr expect_shape(const Expr& x, const Shape& shape, std::string what);

/// A vector with an entry for each channel of `x`, shaped to broadcast against it.
Expr per_channel(const Expr& values, const Expr& x, std::string what);

}  // namespace faltung
