#include "functions/uint64.h"

#include <faltung/elementwise.h>

#include "ops/map.h"

namespace faltung {
namespace {

/// Adding 2^63 wraps, and so changes only that bit.
Expr flip_top_bit(const Expr& bits) {
  return bits + Tensor::from<Int>({std::numeric_limits<Int>::min()}, {});
}

/// The quotient of the unsigned values, and 0 for a divisor of 0.
Expr unsigned_quotient(const Expr& a, const Expr& b) {
  const auto holds_b = [&](const Expr& x) { return less_equal(flip_top_bit(b), flip_top_bit(x)); };
  // Half of a fits in int64, and its doubled quotient is at most 1 short.
  const Expr half = where(less(a, 0), flip_top_bit(floor_divide(a, 2)), floor_divide(a, 2));
  const Expr estimate = where(less(b, 0), 0, 2 * trunc_divide(half, b));
  return where(equal(b, 0), 0, estimate + holds_b(a - estimate * b));
}

/// Modulo 2^64, an even base to an exponent of 2^63 or more is 0, and an odd one to 2^63 is 1.
Expr unsigned_power(const Expr& a, const Expr& b) {
  return where(less(b, 0), power(a, flip_top_bit(b)) * remainder(a, 2), power(a, b));
}

}  // namespace

Expr ordered(const Expr& x) {
  const Expr computed = x.astype(compute_type(x.dtype()));
  return x.dtype() == DType::uint64 ? flip_top_bit(computed) : computed;
}

Expr from_ordered(const Expr& y, DType dtype) {
  return (dtype == DType::uint64 ? flip_top_bit(y) : y).astype(dtype);
}

Expr saturated_int64(const Expr& x) {
  const Expr bits = x.astype(DType::int64);
  return x.dtype() == DType::uint64 ? where(less(bits, 0), Int{INT64_MAX}, bits) : bits;
}

Expr unsigned_map(Scalar op, const Expr& a, const Expr& b) {
  using enum Scalar;
  const auto is_one_of = [op](std::initializer_list<Scalar> ops) { return contains(ops, op); };
  const Expr x = a.astype(DType::int64);
  const Expr y = b.astype(DType::int64);
  if (is_comparison(op)) return make(Map{op}, {ordered(a), ordered(b)});
  if (is_one_of({minimum, maximum}))
    return from_ordered(make(Map{op}, {ordered(a), ordered(b)}), a.dtype());
  if (is_one_of({abs, relu, floor, ceil, round})) return a;

  Expr bits;
  if (is_one_of({add, subtract, multiply})) bits = make(Map{op}, {x, y});
  if (is_one_of({negative, square})) bits = make(Map{op}, {x});
  if (is_one_of({floor_divide, trunc_divide})) bits = unsigned_quotient(x, y);
  if (is_one_of({remainder, fmod}))
    bits = where(faltung::equal(y, 0), 0, x - unsigned_quotient(x, y) * y);
  if (op == power) bits = unsigned_power(x, y);
  if (op == sign) bits = faltung::not_equal(x, 0);
  if (!bits) fail("it is not defined for uint64");
  return bits.astype(a.dtype());
}

}  // namespace faltung
