#pragma once

#include <faltung/elementwise.h>

#include "graph/node.h"

namespace faltung {

/// Between two numbers, as in ReLU6. As with ReLU, the gradient reads only the result, and is 0 at
/// a bound.
struct Clip {
  double low, high;

  static std::string name() { return "clip"; }
  std::string attributes() const { return text("{} to {}", low, high); }
  static Type infer(Operands in) { return type_of(in[0]); }
  static constexpr auto along = same_axis;
  Exprs gradient(const Expr& y, const Expr& g) const {
    return {where(less_equal(y, low), 0, where(less_equal(high, y), 0, g))};
  }
  Expr expand(Operands in) const { return minimum(maximum(in[0], low), high); }
};

}  // namespace faltung
