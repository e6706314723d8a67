// Identities that hold for every value, NaN and Inf included. So x * 0 and x - x stay as they are.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/pool.h"
#include "ops/annotations.h"
#include "ops/conv.h"
#include "ops/leaves.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "passes/rules.h"

namespace faltung::rules {

bool narrow_bounds(const Expr& x, double& low, double& high) {
  const bool is_relu = is_map(x, Scalar::relu);
  const bool raises = is_relu || is_map(x, Scalar::maximum);
  if (!raises && !is_map(x, Scalar::minimum)) return false;
  const std::optional<double> bound = is_relu ? 0 : uniform_value(operand(x, 1));
  if (!bound || std::isnan(*bound)) return false;
  for (double* limit : {&low, &high})
    *limit = raises ? std::max(*limit, *bound) : std::min(*limit, *bound);
  return true;
}

Expr drop_annotation(const Expr& x, const Facts& /*facts*/) {
  return is_annotation(x) ? operand(x) : Expr();
}

Expr drop_identity(const Expr& x, const Facts& facts) {
  if (as<Reduce>(x) && operand(x).shape() == x.shape()) {
    return operand(x);
  }
  const Map* map = as<Map>(x);
  if (map == nullptr) return {};
  const Expr& a = x.node().inputs.front();
  const Expr& b = x.node().inputs.back();
  // -0 + 0 is +0, a difference that only strict math keeps.
  const bool zero_is_neutral = facts.math() != Math::strict || !is_float(x.dtype());
  switch (map->op) {
    case Scalar::negative: return is_map(a, Scalar::negative) ? operand(a) : Expr();
    case Scalar::relu:
    case Scalar::abs: return is_map(a, map->op) ? a : Expr();
    case Scalar::add:
      if (zero_is_neutral && uniform_value(a) == 0) return b;
      [[fallthrough]];
    case Scalar::subtract: return zero_is_neutral && uniform_value(b) == 0 ? a : Expr();
    case Scalar::multiply:
      if (uniform_value(a) == 1) return b;
      [[fallthrough]];
    case Scalar::divide:
    case Scalar::power: return uniform_value(b) == 1 ? a : Expr();
    default: return {};
  }
}

Expr empty_product(const Expr& x, const Facts& /*facts*/) {
  if (!as<Conv>(x) && !as<Matmul>(x)) return {};
  const bool no_terms = is_empty(operand(x, 0)) || is_empty(operand(x, 1));
  return no_terms ? zeros_like(x) : Expr();
}

// (a / c) * s becomes a * (s / c), for fixed c and s. This saves the division of a hard swish.
Expr merge_scales(const Expr& x, const Facts& facts) {
  if (facts.math() == Math::strict || !is_map(x, Scalar::multiply) || !is_float(x.dtype()))
    return {};
  for (const std::size_t i : {0, 1}) {
    const Expr& quotient = operand(x, i);
    const Expr& scale = operand(x, 1 - i);
    if (!is_map(quotient, Scalar::divide) || !facts.read_once(quotient) || facts.fixed(quotient) ||
        !facts.fixed(scale) || !as<Broadcast>(scale))
      continue;
    // A modest divisor cannot take the scale out of range by much.
    const double divisor = std::abs(uniform_value(operand(quotient, 1)).value_or(0));
    if (divisor >= 1 && divisor <= 256) return operand(quotient) * (scale / operand(quotient, 1));
  }
  return {};
}

Expr small_power(const Expr& x, const Facts& /*facts*/) {
  if (!is_map(x, Scalar::power)) return {};
  const Expr& base = operand(x);
  const std::optional<double> exponent = uniform_value(operand(x, 1));
  if (exponent == 2) return square(base);
  if (exponent == 3) return square(base) * base;
  return exponent == -1 && is_float(x.dtype()) ? 1 / base : Expr();
}

// A max pool's gradient goes only to elements that equal the pool's result. So the mask of a ReLU
// before the pool can be taken from that result, which is several times smaller.
Expr mask_before_unpooling(const Expr& x, const Facts& facts) {
  if (!as<Where>(x) || !as<MaxPoolGrad>(operand(x, 2)) || !facts.read_once(operand(x, 2)))
    return {};
  const Expr& mask = operand(x, 0);
  const Expr& unpooled = operand(x, 2);
  const Exprs& in = unpooled.node().inputs;
  if (!is_map(mask, Scalar::less_equal) || !operand(mask).is(in[0]) ||
      uniform_value(operand(mask, 1)) != 0 || uniform_value(operand(x, 1)) != 0) {
    return {};
  }
  return with_inputs(unpooled, {in[0], in[1], where(less_equal(in[1], 0), 0, in[2])});
}

Expr compute_before_broadcast(const Expr& x, const Facts& /*facts*/) {
  if (!is_elementwise(x)) return {};
  Shape smaller(x.ndim(), 1);
  for (const Expr& input : x.node().inputs) {
    if (!as<Broadcast>(input)) return {};
    for (int axis = 0; axis < x.ndim(); ++axis) {
      if (operand(input).shape(axis) != 1) smaller[axis] = x.shape(axis);
    }
  }
  if (smaller == x.shape()) return {};
  Exprs inputs;
  for (const Expr& input : x.node().inputs) inputs.push_back(broadcast_to(operand(input), smaller));
  return broadcast_to(with_inputs(x, inputs), x.shape());
}

}  // namespace faltung::rules
