#include "runtime/concat_alias.h"

#include "ops/movement.h"
#include "runtime/schedule.h"

namespace faltung {

NodeMap<ConcatAlias> alias_in_concats(const Exprs& order, const Exprs& outputs,
                                      const Device& device) {
  NodeMap<ConcatAlias> aliases;
  if (std::ranges::none_of(order, [](const Expr& x) { return as<Concat>(x) != nullptr; }))
    return aliases;
  // A result has memory of its own, and most kernels read only compact operands.
  NodeSet settled;
  NodeSet compact;
  for (const Expr& x : outputs) settled.insert(&storage_of(x).node());
  for (const Expr& x : order) {
    for (std::size_t i = 0; i < x.node().inputs.size(); ++i) {
      if (!device.reads_pitched(x.node(), i)) compact.insert(&operand(x, i).node());
    }
  }
  for (const Expr& whole : order) {
    const auto* op = as<Concat>(whole);
    if (op == nullptr || count(whole) == 0) continue;
    const AroundAxis n = around_axis(extents(whole), op->axis);
    const bool in_runs = n.outer == 1;
    NodeMap<int> uses;
    for (const Expr& part : whole.node().inputs) ++uses[&part.node()];
    Int offset = 0;
    for (const Expr& part : whole.node().inputs) {
      const Node* node = &part.node();
      const bool pitched =
          op->axis == whole.ndim() - 1 && device.writes_pitched(*node) && !compact.contains(node);
      const bool is_free = !is_leaf(part) && !is_alias(part) && !as<Concat>(part) &&
                           !settled.contains(node) && uses.at(node) == 1;
      if (is_free && (in_runs || pitched))
        aliases.emplace(node, {whole, offset, in_runs ? 0 : n.length});
      offset += bytes(part) / n.outer;
    }
  }
  return aliases;
}

}  // namespace faltung
