#include "ops/movement.h"
#include "passes/passes.h"

namespace faltung {

Exprs nest_concats(const Exprs& outputs, const PassContext& context) {
  const auto is_long = [](const Expr& x) { return as<Concat>(x) && x.node().inputs.size() > 2; };
  if (std::ranges::none_of(topological_order(outputs), is_long)) return outputs;
  struct Earlier {
    Exprs parts;
    Expr whole;
  };
  // The latest concatenation that starts with each value.
  NodeMap<Earlier> latest;
  return transform(outputs, [&](const Expr& x, Exprs operands) {
    const auto* op = as<Concat>(x);
    if (op == nullptr) return with_inputs(x, std::move(operands));
    const Exprs& parts = x.node().inputs;
    Earlier& earlier = latest[&parts[0].node()];
    const auto shared = std::ssize(earlier.parts);
    if (earlier.whole && as<Concat>(earlier.whole)->axis == op->axis &&
        shared < std::ssize(parts) &&
        std::ranges::equal(earlier.parts, Operands(parts).first(shared), &Expr::is) &&
        context.trace.allow("nest_concats", x.name())) {
      operands.erase(operands.begin() + 1, operands.begin() + shared);
      operands[0] = earlier.whole;
    }
    earlier = {parts, with_inputs(x, std::move(operands))};
    return earlier.whole;
  });
}

}  // namespace faltung
