// The `reference` device: the graph as it was built, with plain loops in float64.
#pragma once

#include <functional>

#include "runtime/executable.h"

namespace faltung {

/// The node's reference value, given those of its operands.
Tensor evaluate_node(const Expr& x, Values operands);

/// Sees each value as it is computed, and may change it.
using Visitor = std::function<void(const Expr& x, Tensor& value)>;

/// The outputs' reference values, given those of `inputs`, which may be any nodes.
std::vector<Tensor> evaluate(const Exprs& outputs, const Exprs& inputs, Values values,
                             const Visitor& visit = {});

/// New inputs typed like the node's operands, on which an expansion sees nothing behind them.
Exprs stand_ins(const Node& node);

/// The tensors in the types of reference values.
std::vector<Tensor> widened(std::span<const Tensor> tensors);

std::shared_ptr<const Executable> compile_reference(Graph graph);

}  // namespace faltung
