#include "passes/rewrite.h"

#include "ops/group_mean.h"
#include "ops/interrupt.h"
#include "ops/leaves.h"
#include "ops/map.h"

namespace faltung {
namespace {

class Round {
 public:
  Round(std::span<const Rule> rules, const PassContext& context)
      : rules_(rules), context_(context) {}

  Exprs run(const Exprs& outputs) {
    const Exprs order = topological_order(outputs);
    const Facts facts(order, outputs, context_);
    results_.reserve(order.size());
    distinct_.reserve(order.size());
    for (const Expr& x : order) {
      // No rule applies to a leaf.
      if (x.node().inputs.empty()) {
        settle(x);
        continue;
      }
      poll_interrupt();
      const NameScope scope(x.name());
      const Expr replacement = first_match(x, facts);
      if (!replacement) {
        settle(x);
        continue;
      }
      const auto settled = [&](const Expr& y) { return results_.contains(&y.node()); };
      for (const Expr& fresh : topological_order({replacement}, settled)) settle(fresh);
      results_.emplace(&x.node(), results_.at(&replacement.node()));
      // Keeps the addresses in results_ from being reused.
      replacements_.push_back(replacement);
    }
    return lookup(results_, outputs);
  }

  bool changed() const { return changed_; }

 private:
  Expr first_match(const Expr& x, const Facts& facts) {
    for (const Rule& rule : rules_) {
      Expr replacement = rule.apply(x, facts);
      if (!replacement || !context_.trace.allow(rule.name, x.name())) continue;
      if (replacement.dtype() != x.dtype() || replacement.shape() != x.shape()) {
        bug("the rewrite {} turned {} into {}", rule.name, x, replacement);
      }
      changed_ = true;
      return replacement;
    }
    return {};
  }

  /// Rebuilds x on its operands' results, or finds an earlier node that computes the same.
  void settle(const Expr& x) {
    Exprs inputs = lookup(results_, x.node().inputs);
    std::size_t hash = x.node().op->hash();
    for (const Expr& input : inputs)
      hash = hash * 1000003 + std::hash<const Node*>{}(&input.node());
    Expr& twin = distinct_[hash];
    const bool same =
        twin && std::ranges::equal(twin.node().inputs, inputs, &Expr::is) &&
        (twin.node().op == x.node().op || twin.node().op->key() == x.node().op->key());
    // Equal literals merge so often that reporting it would be noise.
    const bool merge = same && (inputs.empty() || context_.trace.allow("share", x.name()));
    if (!merge) twin = with_inputs(x, std::move(inputs));
    changed_ |= merge;
    results_[&x.node()] = twin;
  }

  std::span<const Rule> rules_;
  const PassContext& context_;
  NodeMap<Expr> results_;
  FlatMap<std::size_t, Expr> distinct_;
  Exprs replacements_;
  bool changed_ = false;
};

}  // namespace

bool Trace::allow(std::string_view rewrite, const std::string& node) {
  poll_interrupt();
  if (entries_.size() >= limit_) return false;
  entries_.push_back({std::string(rewrite), node});
  return true;
}

std::map<std::string, int> Trace::counts() const {
  std::map<std::string, int> counts = earlier_;
  for (const Entry& entry : entries_) ++counts[entry.rewrite];
  return counts;
}

void Trace::summarize() {
  earlier_ = counts();
  entries_ = {};
}

NodeSet fixed_nodes(const Exprs& order, const NodeSet& updated) {
  NodeSet fixed(order.size());
  const auto is_fixed = [&](const Expr& x) { return fixed.contains(&x.node()); };
  for (const Expr& x : order) {
    if (as<Input>(x) || as<GroupMean>(x) || updated.contains(&x.node())) continue;
    if (std::ranges::all_of(x.node().inputs, is_fixed)) fixed.insert(&x.node());
  }
  return fixed;
}

Facts::Facts(const Exprs& order, const Exprs& outputs, const PassContext& context)
    : uses_(count_uses(order, outputs)),
      fixed_(fixed_nodes(order, context.updated)),
      math_(context.math) {
  if (!context.compiles_regions) return;
  using enum Scalar;
  for (const Expr& x : order) {
    if (!is_elementwise(x)) continue;
    const Map* map = as<Map>(x);
    const bool fits_epilogue =
        map != nullptr && contains(std::array{add, relu, minimum, maximum}, map->op);
    for (const Expr& input : x.node().inputs) {
      ++elementwise_uses_[&input.node()];
      if (!fits_epilogue) read_by_region_.insert(&input.node());
    }
  }
}

bool Facts::free_in_regions(const Expr& x) const {
  const Node* node = &x.node();
  return read_by_region_.contains(node) && elementwise_uses_.at(node) == uses_.at(node);
}

Exprs rewrite(Exprs outputs, std::span<const Rule> rules, const PassContext& context) {
  // Real graphs settle in a handful of rounds. The cap keeps any graph's compile time linear.
  constexpr int kMostRounds = 24;
  for (int i = 0; i < kMostRounds; ++i) {
    Round round(rules, context);
    outputs = round.run(outputs);
    if (!round.changed()) break;
  }
  return outputs;
}

}  // namespace faltung
