#pragma once

#include "graph/node.h"

namespace faltung {

/// Every node of an optimised graph, in an order in which they can run and which needs little
/// memory. The nodes of `last`, which nothing but the outputs may read, come at the end.
Exprs execution_order(const Exprs& outputs, const Exprs& last);

}  // namespace faltung
