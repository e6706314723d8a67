#include "runtime/footprint.h"

#include "graph/walk.h"
#include "ops/leaves.h"

namespace faltung {

void Footprint::add_graph(const Exprs& outputs) {
  // A node with its operation, as the allocator counts them, averaged over common networks.
  constexpr Int kNodeBytes = 320;
  // A smaller constant is not worth tracking.
  constexpr Int kSmallestShared = 4096;
  for (const Expr& x : topological_order(outputs)) {
    const Node& node = x.node();
    own += kNodeBytes + static_cast<Int>(node.name.size() + node.inputs.size() * sizeof(Expr) +
                                         node.type.shape.size() * sizeof(Size));
    const auto* constant = as<Constant>(x);
    if (constant == nullptr) continue;
    const Tensor& value = constant->value;
    if (value.bytes() < kSmallestShared) {
      own += value.bytes();
    } else {
      constants.emplace_back(node.op.get(), value.bytes());
    }
  }
}

void FootprintSum::change(const Footprint& footprint, int sign) {
  bytes_ += sign * footprint.own;
  const auto count = [&](const std::pair<const void*, Int>& item) {
    const auto entry = holders_.try_emplace(item, 0).first;
    const int before = std::exchange(entry->second, entry->second + sign);
    if (before == 0 || entry->second == 0) bytes_ += sign * item.second;
    if (entry->second == 0) holders_.erase(entry);
  };
  std::ranges::for_each(footprint.weights, count);
  std::ranges::for_each(footprint.constants, count);
}

}  // namespace faltung
