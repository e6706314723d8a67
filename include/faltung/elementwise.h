// Elementwise functions, with NumPy's names and broadcasting.
//
// A size broadcasts only if it is known to be 1 when the graph is built. Integers wrap in their
// own type. Functions with real results give float32 for integers. float32 and float64 do not mix.
#pragma once

#include <faltung/expr.h>

namespace FALTUNG_API faltung {

/// a + b.
Expr add(const Operand& a, const Operand& b);
/// a - b.
Expr subtract(const Operand& a, const Operand& b);
/// a * b.
Expr multiply(const Operand& a, const Operand& b);
/// a / b as real numbers.
Expr divide(const Operand& a, const Operand& b);
/// a / b rounded down. Integer division by zero gives 0.
Expr floor_divide(const Operand& a, const Operand& b);
/// a / b rounded toward zero. Integer division by zero gives 0.
Expr trunc_divide(const Operand& a, const Operand& b);
/// What floor_divide leaves, with the sign of b.
Expr remainder(const Operand& a, const Operand& b);
/// What trunc_divide leaves, with the sign of a.
Expr fmod(const Operand& a, const Operand& b);
/// a to the power b. For integers, a negative power is rounded toward zero.
Expr power(const Operand& a, const Operand& b);
/// The smaller of a and b; NaN if either is.
Expr minimum(const Operand& a, const Operand& b);
/// The larger of a and b; NaN if either is.
Expr maximum(const Operand& a, const Operand& b);
/// (a - b) squared.
Expr squared_difference(const Operand& a, const Operand& b);
/// x limited to [min, max].
Expr clip(const Operand& x, const Operand& min, const Operand& max);
/// a where the condition is true, else b.
Expr where(const Operand& condition, const Operand& a, const Operand& b);

/// a == b.
Expr equal(const Operand& a, const Operand& b);
/// a != b.
Expr not_equal(const Operand& a, const Operand& b);
/// a < b.
Expr less(const Operand& a, const Operand& b);
/// a <= b.
Expr less_equal(const Operand& a, const Operand& b);
/// a > b.
Expr greater(const Operand& a, const Operand& b);
/// a >= b.
Expr greater_equal(const Operand& a, const Operand& b);
/// Whether both are non-zero.
Expr logical_and(const Operand& a, const Operand& b);
/// Whether either is non-zero.
Expr logical_or(const Operand& a, const Operand& b);
/// Whether exactly one is non-zero.
Expr logical_xor(const Operand& a, const Operand& b);
/// Whether x is zero.
Expr logical_not(const Operand& x);
/// Whether x is NaN.
Expr isnan(const Operand& x);
/// Whether x is infinite.
Expr isinf(const Operand& x);
/// Whether x is neither NaN nor infinite.
Expr isfinite(const Operand& x);

/// -x.
Expr negative(const Operand& x);
/// The absolute value.
Expr abs(const Operand& x);
/// -1, 0 or 1; NaN stays.
Expr sign(const Operand& x);
/// x * x.
Expr square(const Operand& x);
/// The largest whole number not above x.
Expr floor(const Operand& x);
/// The smallest whole number not below x.
Expr ceil(const Operand& x);
/// The nearest whole number; the even one at a tie.
Expr round(const Operand& x);
/// The square root.
Expr sqrt(const Operand& x);
/// e to the power x.
Expr exp(const Operand& x);
/// exp(x) - 1, accurate near 0.
Expr expm1(const Operand& x);
/// The natural logarithm.
Expr log(const Operand& x);
/// log(1 + x), accurate near 0.
Expr log1p(const Operand& x);
/// The error function.
Expr erf(const Operand& x);
/// The inverse of the error function.
Expr erfinv(const Operand& x);
/// The sine.
Expr sin(const Operand& x);
/// The cosine.
Expr cos(const Operand& x);
/// The tangent.
Expr tan(const Operand& x);
/// The inverse sine.
Expr arcsin(const Operand& x);
/// The inverse cosine.
Expr arccos(const Operand& x);
/// The inverse tangent.
Expr arctan(const Operand& x);
/// The hyperbolic sine.
Expr sinh(const Operand& x);
/// The hyperbolic cosine.
Expr cosh(const Operand& x);
/// The hyperbolic tangent.
Expr tanh(const Operand& x);
/// The inverse hyperbolic sine.
Expr arcsinh(const Operand& x);
/// The inverse hyperbolic cosine.
Expr arccosh(const Operand& x);
/// The inverse hyperbolic tangent.
Expr arctanh(const Operand& x);

/// max(x, 0); NaN stays.
Expr relu(const Operand& x);
/// x where it is positive, and otherwise x * negative_slope.
Expr leaky_relu(const Operand& x, const Operand& negative_slope = 0.01);
/// 1 / (1 + exp(-x)).
Expr sigmoid(const Operand& x);
/// log(1 + exp(x)), without overflow.
Expr softplus(const Operand& x);
/// x * sigmoid(x).
Expr silu(const Operand& x);
/// x times the normal distribution function of x.
Expr gelu(const Operand& x);

/// The operators are add, subtract, multiply, divide and negative.
inline Expr operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline Expr operator-(const Operand& a, const Operand& b) { return subtract(a, b); }
inline Expr operator*(const Operand& a, const Operand& b) { return multiply(a, b); }
inline Expr operator/(const Operand& a, const Operand& b) { return divide(a, b); }
inline Expr operator-(const Expr& x) { return negative(x); }

}  // namespace FALTUNG_API faltung
