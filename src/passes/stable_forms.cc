// Logarithms that overflow or lose their digits as they are usually written.
#include <faltung/elementwise.h>

#include "functions/softmax.h"
#include "ops/leaves.h"
#include "ops/map.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "passes/rules.h"

namespace faltung::rules {
namespace {

Expr of_softmax(const Expr& x) {
  if (!is_map(x, Scalar::log)) return {};
  const auto* inner = as<Softmax>(operand(x));
  if (inner == nullptr || inner->logarithm) return {};
  return make(Softmax{inner->axis, true}, operand(x).node().inputs);
}

Expr of_sigmoid(const Expr& x) {
  if (!is_map(x, Scalar::log)) return {};
  const Expr& p = operand(x);
  if (is_map(p, Scalar::sigmoid)) return -softplus(-operand(p));
  const bool complement = is_map(p, Scalar::subtract) && uniform_value(operand(p, 0)) == 1 &&
                          is_map(operand(p, 1), Scalar::sigmoid);
  return complement ? -softplus(operand(operand(p, 1))) : Expr();
}

Expr of_one_plus(const Expr& x) {
  const auto stable = [](const Expr& rest) {
    return is_map(rest, Scalar::exp) ? softplus(operand(rest)) : log1p(rest);
  };
  if (is_map(x, Scalar::log1p) && is_map(operand(x), Scalar::exp)) return stable(operand(x));
  if (!is_map(x, Scalar::log) || !is_map(operand(x), Scalar::add)) return {};
  const Exprs& terms = operand(x).node().inputs;
  if (uniform_value(terms[0]) == 1) return stable(terms[1]);
  return uniform_value(terms[1]) == 1 ? stable(terms[0]) : Expr();
}

}  // namespace

Expr log_of_softmax(const Expr& x, const Facts& /*facts*/) { return of_softmax(x); }
Expr log_of_sigmoid(const Expr& x, const Facts& /*facts*/) { return of_sigmoid(x); }
Expr log_of_one_plus(const Expr& x, const Facts& /*facts*/) { return of_one_plus(x); }

// s - log(sum(exp(s))). The result is expanded, as this may fire after composites have been.
Expr spelled_log_softmax(const Expr& x, const Facts& /*facts*/) {
  if (!is_map(x, Scalar::subtract) || !as<Broadcast>(operand(x, 1))) return {};
  const Expr& logarithm = operand(operand(x, 1));
  const Reduce* total = is_map(logarithm, Scalar::log) ? as<Reduce>(operand(logarithm)) : nullptr;
  if (total == nullptr || total->op != Scalar::add || total->axes.size() != 1) return {};
  const Expr& weights = operand(operand(logarithm));
  if (!is_map(weights, Scalar::exp) || !operand(weights).is(operand(x))) return {};
  return Softmax{total->axes[0], true}.expand(weights.node().inputs);
}

Expr stable_form(const Expr& x) {
  for (const auto form : {of_softmax, of_sigmoid, of_one_plus}) {
    if (Expr stable = form(x)) return stable;
  }
  return {};
}

}  // namespace faltung::rules
