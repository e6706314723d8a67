// The `reference` device: the graph as it was built, with plain loops in float64.
#pragma once

#include <functional>

#include "runtime/executable.h"

namespace faltung {

/// The node's reference value, given those of its operands.
Tensor evaluate_node(const Expr& x, Values operands);

/// The outputs' reference values, given those of `inputs`, which may be any nodes. Every value is
/// float64 or int64. `visit` is called after each node that is computed.
std::vector<Tensor> evaluate(const Exprs& outputs, const Exprs& inputs, Values values,
                             const std::function<void(const Expr&)>& visit = {});

/// The tensors in the types of reference values.
std::vector<Tensor> widened(std::span<const Tensor> tensors);

std::shared_ptr<const Executable> compile_reference(Graph graph);

}  // namespace faltung
