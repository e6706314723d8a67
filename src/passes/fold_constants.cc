// Constants are folded by the device itself, when a plan first runs. So they are folded with the
// same arithmetic as everything else, and parameters can count as constants between assignments.
#include "passes/fused.h"
#include "passes/passes.h"

namespace faltung {

Exprs fold_constants(const Exprs& outputs, const PassContext& context) {
  const Exprs order = topological_order(outputs);
  const NodeSet fixed = fixed_nodes(order, context.updated);
  // Views cost nothing to read and much to store, so the folding stops short of them.
  const auto is_view = [](const Expr& x) {
    return as<Broadcast>(x) || as<Reshape>(x) || as<Part>(x);
  };
  NodeSet wanted;
  Exprs from;
  Exprs to;
  for (std::size_t i = order.size(); i-- > 0;) {
    const Expr& x = order[i];
    const bool varies = !fixed.contains(&x.node());
    if (!varies && !wanted.contains(&x.node())) continue;
    if (varies || is_view(x)) {
      for (const Expr& input : x.node().inputs) wanted.insert(&input.node());
    } else if (!is_stored(x.node()) && context.trace.allow("fold_constants", x.name())) {
      const NameScope scope(x.name());
      from.push_back(x);
      to.push_back(make(Derived{x}));
    }
  }
  return replace(outputs, from, to);
}

}  // namespace faltung
