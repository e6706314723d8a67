// The scalar operations that an elementwise map applies.
#pragma once

#include <cstdint>
#include <string_view>

#include "graph/node.h"

namespace faltung {

// clang-format off
enum class Scalar : std::uint8_t {
  negative, abs, sign, square, relu, floor, ceil, round,
  sqrt, exp, expm1, log, log1p, sigmoid, softplus, erf, erfinv,
  sin, cos, tan, arcsin, arccos, arctan, sinh, cosh, tanh, arcsinh, arccosh, arctanh,
  add, subtract, multiply, divide, floor_divide, trunc_divide, remainder, fmod, power,
  minimum, maximum, bitwise_and, equal, not_equal, less, less_equal,
};
// clang-format on

/// What a gradient rule is given: y = op(a, b), and the gradient g of y.
struct ScalarCall {
  Expr a, b, y, g;
};

/// One row of the table. A unary operation ignores b.
struct ScalarRule {
  Scalar op;
  std::string_view name;
  int arity;
  /// The most that a device's float result may be off, in units in the last place.
  int ulps;
  /// Null if it takes only integers.
  double (*real)(double a, double b);
  /// Null if integers are converted to floats first. The result is wrapped to its type afterwards.
  Int (*integer)(Int a, Int b);
  /// Null if the gradient is zero.
  Exprs (*gradient)(const ScalarCall& call);
  /// The ONNX operator that does the same; empty if there is none.
  std::string_view onnx;
  /// On a GPU, for floats a and b of the type T: a C expression, or statements that return. Empty
  /// if gpu/kernels/scalars.cc has it, together with a form for integers.
  std::string_view c{};
};

const ScalarRule& rule(Scalar op);

/// Whether the result is a bool.
constexpr bool is_comparison(Scalar op) { return op >= Scalar::equal; }

}  // namespace faltung
