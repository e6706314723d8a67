// One primitive and wrapping arithmetic make all the rest.
#include "functions/bitwise.h"

#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/promote.h"
#include "ops/bit_cast.h"
#include "ops/map.h"

namespace faltung {
namespace {

void check_integers(const Expr& a, const Expr& b) {
  if (a.dtype() != b.dtype() || is_float(a.dtype()) || a.dtype() == DType::boolean)
    fail("the operands, {} and {}, must be integers of one type", a, b);
}

Int width_of(const Expr& x) { return 8 * item_size(x.dtype()); }

/// Whether a shift by this count keeps some bit.
Expr keeps_bits(const Expr& count) {
  return logical_and(greater_equal(count, 0), less(count, width_of(count)));
}

}  // namespace

Expr bitwise_and(const Expr& a, const Expr& b) {
  check_integers(a, b);
  const Shape shape = broadcast_shapes(a.shape(), b.shape());
  const DType dtype = compute_type(a.dtype());
  return make(Map{Scalar::bitwise_and},
              {stretch(a.astype(dtype), shape), stretch(b.astype(dtype), shape)})
      .astype(a.dtype());
}

Expr bitwise_or(const Expr& a, const Expr& b) { return a - bitwise_and(a, b) + b; }
Expr bitwise_xor(const Expr& a, const Expr& b) { return bitwise_or(a, b) - bitwise_and(a, b); }

Expr bitwise_not(const Expr& x) {
  check_integers(x, x);
  return -x - 1;
}

Expr left_shift(const Expr& x, const Expr& count) {
  check_integers(x, count);
  return where(keeps_bits(count), x * power(2, count), 0);
}

Expr right_shift(const Expr& x, const Expr& count) {
  check_integers(x, count);
  // In two steps, since the largest power of two does not fit a signed type.
  const Expr half = floor_divide(count, 2);
  const Expr shifted = floor_divide(floor_divide(x, power(2, half)), power(2, count - half));
  return where(keeps_bits(count), shifted, -less(x, 0).astype(x.dtype()));
}

Expr bit_cast(const Expr& x, DType dtype) {
  if (dtype == DType::boolean) return bit_cast(x, DType::uint8).astype(dtype);
  return x.dtype() == dtype ? x : make(BitCast{dtype}, {x});
}

}  // namespace faltung
