#pragma once

#include "ops/window.h"

namespace faltung {

/// The maximum or the sum of each window.
struct Pool {
  bool is_max;
  Extents kernel;
  Window window;
  Layouts layouts{};

  std::string name() const { return is_max ? "max_pool" : "sum_pool"; }
  std::string attributes() const { return text("window={}, {}{}", kernel, window, layouts); }
  Type infer(Operands in) const;
  AxisMap along(Operands in, int axis) const {
    const int channels = layouts.y == Channels::first ? 1 : in[0].ndim() - 1;
    return (axis == 0 || axis == channels) && layouts.x == layouts.y ? same_axis(in, axis)
                                                                     : AxisMap();
  }
  Exprs gradient(const Expr& y, const Expr& g) const;
  Expr expand(Operands in) const;
  double flops(const Node& node) const;
};

/// (x, y, dy): the gradient of y, the max pool of x. All are in the layout of x.
struct MaxPoolGrad {
  Pool pool;

  static std::string name() { return "max_pool_grad"; }
  std::string attributes() const { return pool.attributes(); }
  static std::vector<std::string> operand_names() { return {"x", "y", "dy"}; }
  static Type infer(Operands in);
  AxisMap along(Operands in, int axis) const { return pool.along(in, axis); }
  Exprs gradient(const Expr& dx, const Expr& g) const;
  Expr expand(Operands in) const;
};

/// For each window of max_pool, the element of `source` at the place of x's first maximum.
Expr at_pooled_maximum(const Expr& x, const Expr& source, const PerAxis& window,
                       const PoolOptions& options);

}  // namespace faltung
