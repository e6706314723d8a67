#include "graph/walk.h"

namespace faltung {

Exprs topological_order(const Exprs& outputs, const std::function<bool(const Expr&)>& stop) {
  struct Visit {
    const Expr* x;
    std::size_t next_input;
  };
  Exprs order;
  NodeSet seen;
  std::vector<Visit> stack;
  const auto enter = [&](const Expr& x) {
    if (!(stop && stop(x)) && seen.insert(&x.node())) stack.push_back({&x, 0});
  };
  for (const Expr& output : outputs) {
    enter(output);
    while (!stack.empty()) {
      Visit& top = stack.back();
      const Exprs& inputs = top.x->node().inputs;
      if (top.next_input < inputs.size()) {
        enter(inputs[top.next_input++]);
      } else {
        order.push_back(*top.x);
        stack.pop_back();
      }
    }
  }
  return order;
}

NodeMap<int> count_uses(const Exprs& order, const Exprs& outputs) {
  NodeMap<int> uses(order.size());
  for (const Expr& x : order) {
    for (const Expr& input : x.node().inputs) ++uses[&input.node()];
  }
  for (const Expr& output : outputs) ++uses[&output.node()];
  return uses;
}

Exprs transform(const Exprs& outputs, const std::function<Expr(const Expr&, Exprs)>& rebuild) {
  const Exprs order = topological_order(outputs);
  NodeMap<Expr> rebuilt(order.size());
  for (const Expr& x : order) {
    const NameScope scope(x.name());
    rebuilt[&x.node()] = rebuild(x, lookup(rebuilt, x.node().inputs));
  }
  return lookup(rebuilt, outputs);
}

Exprs replace(const Exprs& outputs, const Exprs& from, const Exprs& to) {
  NodeMap<Expr> rebuilt;
  for (std::size_t i = 0; i < from.size(); ++i) rebuilt[&from[i].node()] = to[i];
  const auto replaced = [&](const Expr& x) { return rebuilt.contains(&x.node()); };
  for (const Expr& x : topological_order(outputs, replaced)) {
    rebuilt[&x.node()] = with_inputs(x, lookup(rebuilt, x.node().inputs));
  }
  return lookup(rebuilt, outputs);
}

}  // namespace faltung
