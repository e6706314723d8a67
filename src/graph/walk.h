// Walking and rebuilding graphs. Nothing here recurses, so depth is no limit.
#pragma once

#include <functional>
#include <variant>

#include "graph/flat_map.h"
#include "graph/node.h"

namespace faltung {

template <class T>
using NodeMap = FlatMap<const Node*, T>;
using NodeSet = NodeMap<std::monostate>;

/// Every node that the outputs depend on, operands first. Leaves out the nodes for which `stop` is
/// true, and does not look behind them.
Exprs topological_order(const Exprs& outputs, const std::function<bool(const Expr&)>& stop = {});

/// How often each node is read, by another node or as an output.
NodeMap<int> count_uses(const Exprs& order, const Exprs& outputs);

/// What `map` holds for each of the expressions.
template <class T>
std::vector<T> lookup(const NodeMap<T>& map, const Exprs& exprs) {
  std::vector<T> result;
  result.reserve(exprs.size());
  for (const Expr& x : exprs) result.push_back(map.at(&x.node()));
  return result;
}

/// Rebuilds a graph from the leaves up. `rebuild` gets each node and its rebuilt operands, and runs
/// in the scope of the node's name.
Exprs transform(const Exprs& outputs, const std::function<Expr(const Expr&, Exprs)>& rebuild);

/// The outputs with each `from[i]` replaced by `to[i]`.
Exprs replace(const Exprs& outputs, const Exprs& from, const Exprs& to);

}  // namespace faltung
