#pragma once

#include "graph/node.h"

namespace faltung {

/// (batch..., m, k) times (batch..., k, n). A flag says that an operand is stored transposed.
struct Matmul {
  bool transpose_a = false;
  bool transpose_b = false;
  /// Whether batch axes of size 1 repeat. Only a rewrite sets it, once all sizes are known.
  bool broadcasts = false;

  static std::string name() { return "matmul"; }
  std::string attributes() const;
  static std::vector<std::string> operand_names() { return {"a", "b"}; }
  Type infer(Operands in) const;
  AxisMap along(Operands in, int axis) const;
  static constexpr auto rounding = long_sums;
  Exprs gradient(const Expr& y, const Expr& g) const;
  void evaluate(const Node& node, Values in, Tensor& out) const;
  double flops(const Node& node) const;

  /// k, given the first operand.
  const Size& depth(const Expr& a) const { return a.shape(transpose_a ? -2 : -1); }
};

/// For each matrix of a product with this batch shape, which matrix of the operand it reads.
Extents matrices_read(const Extents& batch, Extents operand);

}  // namespace faltung
