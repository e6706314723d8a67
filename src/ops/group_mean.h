#pragma once

#include "graph/node.h"
#include "ops/communicator.h"

namespace faltung {

/// (message, [earlier]): the mean over the ranks of a flat float32 or float64 array. It depends on
/// other processes, so it is never a constant. A second operand only makes it wait for that value.
struct GroupMean {
  std::shared_ptr<const Communicator> ranks;
  /// Of the values that lie in the message, which must be the same on every rank.
  std::vector<Shape> shapes;
  /// How many means run before it in a compiled function.
  int position = 0;

  static std::string name() { return "group_mean"; }
  std::string attributes() const { return text("{} ranks", ranks->size()); }
  static Type infer(Operands in) { return type_of(in[0]); }
  static constexpr auto along = no_map;
  static constexpr auto rounding = long_sums;
  double flops(const Node& node) const;
  Exprs gradient(const Expr& y, const Expr& g) const;
  void evaluate(const Node& node, Values in, Tensor& out) const;

  /// What the ranks compare before they exchange elements of `dtype`.
  std::string label(DType dtype) const;
};

/// The graph with each mean waiting for the one before it. Ranks whose batches differ in size are
/// rewritten differently, and this keeps their means apart and in the same order.
Exprs chain_group_means(const Exprs& outputs);

}  // namespace faltung
