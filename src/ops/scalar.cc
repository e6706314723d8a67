#include "ops/scalar.h"

#include <faltung/array.h>
#include <faltung/elementwise.h>

#include <array>
#include <cmath>
#include <numbers>

#include "graph/walk.h"
#include "ops/leaves.h"

namespace faltung {
namespace {

using Unsigned = std::uint64_t;
using Call = const ScalarCall&;
constexpr double kErfSlope = 2 * std::numbers::inv_sqrtpi;

Int wrapping_add(Int a, Int b) { return static_cast<Int>(Unsigned(a) + Unsigned(b)); }
Int wrapping_multiply(Int a, Int b) { return static_cast<Int>(Unsigned(a) * Unsigned(b)); }
Int wrapping_negate(Int a) { return wrapping_multiply(a, -1); }

// The hardware traps on x / 0 and on INT_MIN / -1. For b of 0 or -1, a * b is the quotient we want.
bool traps(Int b) { return b == 0 || b == -1; }

Int integer_power(Int base, Int exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  Int result = 1;
  for (auto bits = Unsigned(exponent); bits != 0; bits >>= 1U) {
    if ((bits & 1U) != 0) result = wrapping_multiply(result, base);
    base = wrapping_multiply(base, base);
  }
  return result;
}

double real_remainder(double a, double b) {
  const double rest = std::fmod(a, b);
  if (rest == 0) return std::copysign(0.0, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

// From the exact remainder, as a rounded a / b can cross a whole number: 1 // 0.1 is 9.
double real_floor_divide(double a, double b) {
  if (b == 0) return a / b;
  const double rest = std::fmod(a, b);
  return std::round((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
}

// Newton's method on erf, or in the tails on log(erfc), where it converges as fast.
double inverse_erf(double y) {
  const double target = std::abs(y);
  if (!(target < 1)) return target == 1 ? y * HUGE_VAL : std::nan("");
  double x = std::sqrt(-std::log1p(-target * target));
  for (int i = 0; i < 8; ++i) {
    const double slope = kErfSlope * std::exp(-x * x);
    const double tail = std::erfc(x);
    x += (target < 0.5 ? target - std::erf(x) : std::log(tail / (1 - target)) * tail) / slope;
  }
  return std::copysign(x, y);
}

// The where()s give the limits at a = 0, where the plain formulas give 0 * Inf.
Exprs power_gradient(Call c) {
  const Expr by_b = c.g * c.y * log(where(equal(c.a, 0), 1, c.a));
  // A literal exponent stays one, for the rewrites. A constant could itself be differentiated by.
  if (const std::optional<double> b = uniform_value(c.b);
      b && as<Literal>(topological_order({c.b})[0])) {
    return {*b == 0 ? Expr() : c.g * c.b * power(c.a, *b - 1), by_b};
  }
  const Expr lowered = where(logical_and(equal(c.a, 0), equal(c.b, 0)), 0, c.b - 1);
  return {c.g * c.b * power(c.a, lowered), by_b};
}

// A tie shares the gradient.
Exprs extremum_gradient(Call c) {
  const Expr share = where(equal(c.a, c.b), c.g * 0.5, c.g);
  return {where(equal(c.a, c.y), share, 0), where(equal(c.b, c.y), share, 0)};
}

// clang-format off
#define REAL(value) []([[maybe_unused]] double a, [[maybe_unused]] double b) -> double { return value; }
#define INTEGER(value) []([[maybe_unused]] Int a, [[maybe_unused]] Int b) -> Int { return value; }
#define BOTH(value) REAL(value), INTEGER(value)
#define GRADIENT(...) [](Call c) -> Exprs { return {__VA_ARGS__}; }
#define UNARY(op) Scalar::op, #op, 1
#define BINARY(op) Scalar::op, #op, 2

constexpr auto kRules = std::to_array<ScalarRule>({
  {UNARY(negative), 0, REAL(-a), INTEGER(wrapping_negate(a)), GRADIENT(-c.g), "Neg"},
  {UNARY(abs), 0, REAL(std::abs(a)), INTEGER(a < 0 ? wrapping_negate(a) : a), GRADIENT(c.g * sign(c.a)), "Abs"},
  {UNARY(sign), 0, BOTH(a > 0 ? 1 : (a < 0 ? -1 : a)), nullptr, "Sign"},
  {UNARY(square), 4, REAL(a * a), INTEGER(wrapping_multiply(a, a)), GRADIENT(c.g * (2 * c.a)), ""},
  {UNARY(relu), 0, BOTH(a < 0 ? 0 : a), GRADIENT(where(less_equal(c.y, 0), 0, c.g)), "Relu"},
  {UNARY(floor), 0, REAL(std::floor(a)), INTEGER(a), nullptr, "Floor", "floor(a)"},
  {UNARY(ceil), 0, REAL(std::ceil(a)), INTEGER(a), nullptr, "Ceil", "ceil(a)"},
  {UNARY(round), 0, REAL(std::nearbyint(a)), INTEGER(a), nullptr, "Round", "rint(a)"},
  {UNARY(sqrt), 4, REAL(std::sqrt(a)), nullptr, GRADIENT(c.g / (2 * c.y)), "Sqrt", "sqrt(a)"},
  {UNARY(exp), 4, REAL(std::exp(a)), nullptr, GRADIENT(c.g * c.y), "Exp", "exp(a)"},
  {UNARY(expm1), 4, REAL(std::expm1(a)), nullptr, GRADIENT(c.g * exp(c.a)), "", "expm1(a)"},
  {UNARY(log), 4, REAL(std::log(a)), nullptr, GRADIENT(c.g / c.a), "Log", "log(a)"},
  {UNARY(log1p), 4, REAL(std::log1p(a)), nullptr, GRADIENT(c.g / (1 + c.a)), "", "log1p(a)"},
  {UNARY(sigmoid), 4, REAL(1 / (1 + std::exp(-a))), nullptr, GRADIENT(c.g * (c.y * (1 - c.y))), "Sigmoid", "const T e = exp(-fabs(a)); return (a < 0 ? e : 1) / (1 + e);"},
  {UNARY(softplus), 4, REAL((a < 0 ? 0 : a) + std::log1p(std::exp(-std::abs(a)))), nullptr, GRADIENT(c.g * sigmoid(c.a)), "Softplus", "(a < 0 ? 0 : a) + log1p(exp(-fabs(a)))"},
  {UNARY(erf), 4, REAL(std::erf(a)), nullptr, GRADIENT(c.g * (kErfSlope * exp(-square(c.a)))), "Erf", "erf(a)"},
  {UNARY(erfinv), 4, REAL(inverse_erf(a)), nullptr, GRADIENT(c.g * (exp(square(c.y)) / kErfSlope)), ""},
  {UNARY(sin), 4, REAL(std::sin(a)), nullptr, GRADIENT(c.g * cos(c.a)), "Sin", "sin(a)"},
  {UNARY(cos), 4, REAL(std::cos(a)), nullptr, GRADIENT(-(c.g * sin(c.a))), "Cos", "cos(a)"},
  {UNARY(tan), 4, REAL(std::tan(a)), nullptr, GRADIENT(c.g * (1 + square(c.y))), "Tan", "tan(a)"},
  {UNARY(arcsin), 4, REAL(std::asin(a)), nullptr, GRADIENT(c.g / sqrt((1 - c.a) * (1 + c.a))), "Asin", "asin(a)"},
  {UNARY(arccos), 4, REAL(std::acos(a)), nullptr, GRADIENT(-c.g / sqrt((1 - c.a) * (1 + c.a))), "Acos", "acos(a)"},
  {UNARY(arctan), 4, REAL(std::atan(a)), nullptr, GRADIENT(c.g / (1 + square(c.a))), "Atan", "atan(a)"},
  {UNARY(sinh), 4, REAL(std::sinh(a)), nullptr, GRADIENT(c.g * cosh(c.a)), "Sinh", "sinh(a)"},
  {UNARY(cosh), 4, REAL(std::cosh(a)), nullptr, GRADIENT(c.g * sinh(c.a)), "Cosh", "cosh(a)"},
  {UNARY(tanh), 4, REAL(std::tanh(a)), nullptr, GRADIENT(c.g * (1 - square(c.y))), "Tanh", "tanh(a)"},
  {UNARY(arcsinh), 4, REAL(std::asinh(a)), nullptr, GRADIENT(c.g / cosh(c.y)), "Asinh", "asinh(a)"},
  {UNARY(arccosh), 4, REAL(std::acosh(a)), nullptr, GRADIENT(c.g / sinh(c.y)), "Acosh", "acosh(a)"},
  {UNARY(arctanh), 4, REAL(std::atanh(a)), nullptr, GRADIENT(c.g / ((1 - c.a) * (1 + c.a))), "Atanh", "atanh(a)"},
  {BINARY(add), 1, REAL(a + b), wrapping_add, GRADIENT(c.g, c.g), "Add"},
  {BINARY(subtract), 1, REAL(a - b), INTEGER(wrapping_add(a, wrapping_negate(b))), GRADIENT(c.g, -c.g), "Sub"},
  {BINARY(multiply), 1, REAL(a * b), wrapping_multiply, GRADIENT(c.g * c.b, c.g * c.a), "Mul"},
  {BINARY(divide), 1, REAL(a / b), nullptr, GRADIENT(c.g / c.b, -(c.g / c.b * c.y)), "Div", "a / b"},
  {BINARY(floor_divide), 4, real_floor_divide, INTEGER(traps(b) ? wrapping_multiply(a, b) : floor_div(a, b)), nullptr, ""},
  {BINARY(trunc_divide), 4, REAL(std::trunc(a / b)), INTEGER(traps(b) ? wrapping_multiply(a, b) : a / b), nullptr, "Div"},
  {BINARY(remainder), 4, real_remainder, INTEGER(traps(b) ? 0 : wrapping_add(a, wrapping_multiply(floor_div(a, b), wrapping_negate(b)))), GRADIENT(c.g, -(c.g * floor_divide(c.a, c.b))), "Mod"},
  {BINARY(fmod), 4, REAL(std::fmod(a, b)), INTEGER(traps(b) ? 0 : a % b), GRADIENT(c.g, -(c.g * round((c.a - c.y) / c.b))), ""},
  {BINARY(power), 4, REAL(std::pow(a, b)), integer_power, power_gradient, "Pow"},
  {BINARY(minimum), 0, REAL(a < b || std::isnan(a) ? a : b), INTEGER(std::min(a, b)), extremum_gradient, "Min"},
  {BINARY(maximum), 0, REAL(a > b || std::isnan(a) ? a : b), INTEGER(std::max(a, b)), extremum_gradient, "Max"},
  {BINARY(bitwise_and), 0, nullptr, INTEGER(a & b), nullptr, "BitwiseAnd"},
  {BINARY(equal), 0, BOTH(a == b), nullptr, "Equal"},
  {BINARY(not_equal), 0, BOTH(a != b), nullptr, ""},
  {BINARY(less), 0, BOTH(a < b), nullptr, "Less"},
  {BINARY(less_equal), 0, BOTH(a <= b), nullptr, "LessOrEqual"},
});
// clang-format on

constexpr bool in_enum_order() {
  for (std::size_t i = 0; i < kRules.size(); ++i) {
    if (kRules[i].op != static_cast<Scalar>(i)) return false;
  }
  return kRules.back().op == Scalar::less_equal;
}
static_assert(in_enum_order());

}  // namespace

const ScalarRule& rule(Scalar op) { return kRules[static_cast<std::size_t>(op)]; }

}  // namespace faltung
