// Constants are folded by the device itself, when a plan first runs. So they are folded with the
// same arithmetic as everything else, and parameters can count as constants between assignments.
#include "ops/map.h"
#include "passes/fused.h"
#include "passes/passes.h"

namespace faltung {

Exprs fold_constants(const Exprs& outputs, const PassContext& context) {
  const Exprs order = topological_order(outputs);
  const NodeSet fixed = fixed_nodes(order, context.updated);
  // Views cost nothing to read and much to store, so the folding stops short of them.
  const auto is_view = [](const Expr& x) {
    if (as<Broadcast>(x) || as<Reshape>(x) || as<Part>(x)) return true;
    // So does a large mask that compares two lines, as a causal one does.
    constexpr Int kLargeMask = 1 << 16;
    const auto is_repeated = [](const Expr& in) { return as<Broadcast>(in) != nullptr; };
    return x.dtype() == DType::boolean && as<Map>(x) &&
           std::ranges::all_of(x.node().inputs, is_repeated) &&
           provably_less(kLargeMask, elements(x));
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
