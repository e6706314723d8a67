#pragma once

#include <faltung/grad.h>

#include "graph/walk.h"

namespace faltung {

/// The gradient rule of a composite that has no better one.
inline Exprs gradient_of_expansion(const Expr& y, const Expr& g) {
  // One operand may be computed from another, so each gets a node of its own.
  Exprs operands;
  for (const Expr& x : y.node().inputs)
    operands.push_back(is_float(x.dtype()) ? stop_gradient(x) : x);
  const Expr value = y.node().op->expand(operands);
  const auto is_read = [&](const Expr& x) { return is_float(x.dtype()) && has_grad(value, {x}); };
  Exprs wrt;
  std::ranges::copy_if(operands, std::back_inserter(wrt), is_read);
  Exprs found = vjp({value}, wrt, {g});
  // Further derivatives must pass through those nodes.
  found = replace(found, operands, y.node().inputs);
  auto next = found.begin();
  for (Expr& x : operands) x = is_read(x) ? *next++ : Expr();
  return operands;
}

}  // namespace faltung
