#include <faltung/array.h>
#include <faltung/elementwise.h>

#include <numbers>

#include "functions/clip.h"
#include "functions/promote.h"
#include "functions/uint64.h"
#include "ops/map.h"

namespace faltung {
namespace {

Exprs broadcast_together(Exprs operands) {
  Shape shape;
  for (const Expr& x : operands) shape = broadcast_shapes(shape, x.shape());
  for (Expr& x : operands) x = stretch(x, shape);
  return operands;
}

bool is_plain_integer(const Operand& x) { return std::holds_alternative<Size>(x.value()); }

Expr apply_unsigned(Scalar op, const std::vector<Operand>& operands) {
  const auto is_negative = [](const Operand& x) {
    return is_plain_integer(x) && provably_negative(std::get<Size>(x.value()));
  };
  // Beside a negative number, every unsigned value compares as 0 does.
  const bool as_zeros = is_comparison(op) && std::ranges::any_of(operands, is_negative);
  Exprs inputs;
  for (const Operand& x : operands) {
    const Expr value = to_expr(x, as_zeros && is_negative(x) ? DType::int64 : DType::uint64);
    inputs.push_back(as_zeros && !is_negative(x) ? zeros(value.shape(), DType::int64) : value);
  }
  inputs = broadcast_together(inputs);
  return as_zeros ? make(Map{op}, inputs) : unsigned_map(op, inputs.front(), inputs.back());
}

Expr apply(Scalar op, const std::vector<Operand>& operands) {
  return in_context(rule(op).name, [&] {
    DType dtype = result_type(operands);
    if (rule(op).integer == nullptr) dtype = real_type(dtype);
    if (dtype == DType::boolean && (op == Scalar::subtract || op == Scalar::negative)) {
      fail("it is not defined for bool; use logical_xor or logical_not");
    }
    if (dtype == DType::uint64) return apply_unsigned(op, operands);
    // Comparing uint8 with 300 has an answer, though adding them has none.
    if (is_comparison(op) && !is_float(dtype) && std::ranges::any_of(operands, is_plain_integer)) {
      dtype = DType::int64;
    }
    Exprs inputs;
    for (const Operand& x : operands) {
      // A plain number is not rounded to float16 on its way to float32, where 1e5 would overflow.
      const bool plain =
          is_float(dtype) && !std::holds_alternative<Expr>(x.value()) && !is_comparison(op);
      inputs.push_back(to_expr(x, plain ? compute_type(dtype) : dtype).astype(compute_type(dtype)));
    }
    const Expr y = make(Map{op}, broadcast_together(inputs));
    return is_comparison(op) ? y : y.astype(dtype);
  });
}

Expr own_type(const Operand& x) { return to_expr(x, result_type({&x, 1})); }
Expr truth(const Operand& x) { return own_type(x).astype(DType::boolean); }

}  // namespace

Expr add(const Operand& a, const Operand& b) { return apply(Scalar::add, {a, b}); }
Expr subtract(const Operand& a, const Operand& b) { return apply(Scalar::subtract, {a, b}); }
Expr multiply(const Operand& a, const Operand& b) { return apply(Scalar::multiply, {a, b}); }
Expr divide(const Operand& a, const Operand& b) { return apply(Scalar::divide, {a, b}); }
Expr floor_divide(const Operand& a, const Operand& b) {
  return apply(Scalar::floor_divide, {a, b});
}
Expr trunc_divide(const Operand& a, const Operand& b) {
  return apply(Scalar::trunc_divide, {a, b});
}
Expr remainder(const Operand& a, const Operand& b) { return apply(Scalar::remainder, {a, b}); }
Expr fmod(const Operand& a, const Operand& b) { return apply(Scalar::fmod, {a, b}); }
Expr power(const Operand& a, const Operand& b) { return apply(Scalar::power, {a, b}); }
Expr minimum(const Operand& a, const Operand& b) { return apply(Scalar::minimum, {a, b}); }
Expr maximum(const Operand& a, const Operand& b) { return apply(Scalar::maximum, {a, b}); }
Expr squared_difference(const Operand& a, const Operand& b) { return square(a - b); }

Expr clip(const Operand& x, const Operand& min, const Operand& max) {
  const auto number = [](const Operand& bound) -> std::optional<double> {
    if (const auto* real = std::get_if<double>(&bound.value())) return *real;
    const auto* whole = std::get_if<Size>(&bound.value());
    return whole != nullptr && is_constant(*whole)
               ? std::optional(static_cast<double>(whole->value()))
               : std::nullopt;
  };
  const auto* values = std::get_if<Expr>(&x.value());
  const std::optional<double> least = number(min);
  const std::optional<double> most = number(max);
  if (values != nullptr && is_float(values->dtype()) && least && most)
    return make(Clip{*least, *most}, {*values});
  return minimum(maximum(x, min), max);
}

Expr where(const Operand& condition, const Operand& a, const Operand& b) {
  return in_context("where", [&] {
    const DType dtype = result_type(std::array{a, b});
    return make(Where{},
                broadcast_together({truth(condition), to_expr(a, dtype), to_expr(b, dtype)}));
  });
}

Expr equal(const Operand& a, const Operand& b) { return apply(Scalar::equal, {a, b}); }
Expr not_equal(const Operand& a, const Operand& b) { return apply(Scalar::not_equal, {a, b}); }
Expr less(const Operand& a, const Operand& b) { return apply(Scalar::less, {a, b}); }
Expr less_equal(const Operand& a, const Operand& b) { return apply(Scalar::less_equal, {a, b}); }
// NOLINTBEGIN(readability-suspicious-call-argument): the operands are swapped on purpose
Expr greater(const Operand& a, const Operand& b) { return less(b, a); }
Expr greater_equal(const Operand& a, const Operand& b) { return less_equal(b, a); }
// NOLINTEND(readability-suspicious-call-argument)
Expr logical_and(const Operand& a, const Operand& b) { return minimum(truth(a), truth(b)); }
Expr logical_or(const Operand& a, const Operand& b) { return maximum(truth(a), truth(b)); }
Expr logical_xor(const Operand& a, const Operand& b) { return not_equal(truth(a), truth(b)); }
Expr logical_not(const Operand& x) { return equal(truth(x), false); }
Expr isnan(const Operand& x) { return not_equal(x, x); }
Expr isinf(const Operand& x) { return equal(abs(x), HUGE_VAL); }
Expr isfinite(const Operand& x) { return less(abs(x), HUGE_VAL); }

Expr negative(const Operand& x) { return apply(Scalar::negative, {x}); }
Expr abs(const Operand& x) { return apply(Scalar::abs, {x}); }
Expr sign(const Operand& x) { return apply(Scalar::sign, {x}); }
Expr square(const Operand& x) { return apply(Scalar::square, {x}); }
Expr floor(const Operand& x) { return apply(Scalar::floor, {x}); }
Expr ceil(const Operand& x) { return apply(Scalar::ceil, {x}); }
Expr round(const Operand& x) { return apply(Scalar::round, {x}); }
Expr sqrt(const Operand& x) { return apply(Scalar::sqrt, {x}); }
Expr exp(const Operand& x) { return apply(Scalar::exp, {x}); }
Expr expm1(const Operand& x) { return apply(Scalar::expm1, {x}); }
Expr log(const Operand& x) { return apply(Scalar::log, {x}); }
Expr log1p(const Operand& x) { return apply(Scalar::log1p, {x}); }
Expr erf(const Operand& x) { return apply(Scalar::erf, {x}); }
Expr erfinv(const Operand& x) { return apply(Scalar::erfinv, {x}); }
Expr sin(const Operand& x) { return apply(Scalar::sin, {x}); }
Expr cos(const Operand& x) { return apply(Scalar::cos, {x}); }
Expr tan(const Operand& x) { return apply(Scalar::tan, {x}); }
Expr arcsin(const Operand& x) { return apply(Scalar::arcsin, {x}); }
Expr arccos(const Operand& x) { return apply(Scalar::arccos, {x}); }
Expr arctan(const Operand& x) { return apply(Scalar::arctan, {x}); }
Expr sinh(const Operand& x) { return apply(Scalar::sinh, {x}); }
Expr cosh(const Operand& x) { return apply(Scalar::cosh, {x}); }
Expr tanh(const Operand& x) { return apply(Scalar::tanh, {x}); }
Expr arcsinh(const Operand& x) { return apply(Scalar::arcsinh, {x}); }
Expr arccosh(const Operand& x) { return apply(Scalar::arccosh, {x}); }
Expr arctanh(const Operand& x) { return apply(Scalar::arctanh, {x}); }

Expr relu(const Operand& x) { return apply(Scalar::relu, {x}); }
Expr sigmoid(const Operand& x) { return apply(Scalar::sigmoid, {x}); }
Expr softplus(const Operand& x) { return apply(Scalar::softplus, {x}); }

Expr leaky_relu(const Operand& x, const Operand& negative_slope) {
  return in_context("leaky_relu", [&] {
    const Expr v = own_type(x);
    return where(greater(v, 0), v, v * negative_slope);
  });
}

Expr silu(const Operand& x) {
  return in_real_type(own_type(x), [](const Expr& v) { return v * sigmoid(v); });
}

Expr gelu(const Operand& x) {
  return in_real_type(own_type(x), [](const Expr& v) {
    return v * (0.5 + 0.5 * erf(v * (1 / std::numbers::sqrt2)));
  });
}

}  // namespace faltung
