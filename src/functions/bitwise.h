// Operations on the bits of integers of one type. The operands broadcast.
#pragma once

#include <faltung/expr.h>

namespace faltung {

Expr bitwise_and(const Expr& a, const Expr& b);
Expr bitwise_or(const Expr& a, const Expr& b);
Expr bitwise_xor(const Expr& a, const Expr& b);
Expr bitwise_not(const Expr& x);
// A count that is negative, or beyond the type's bits, shifts them all out.
Expr left_shift(const Expr& x, const Expr& count);
/// It fills with the sign.
Expr right_shift(const Expr& x, const Expr& count);

/// The bits of x as another type of its size. Any byte but 0 is true.
Expr bit_cast(const Expr& x, DType dtype);

}  // namespace faltung
