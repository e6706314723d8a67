#include "runtime/final_updates.h"

#include "graph/walk.h"
#include "passes/fused.h"
#include "runtime/schedule.h"

namespace faltung {
namespace {

/// Whether the region reads each element of `state` only at its own position, and no later than it
/// stores the register `result`.
bool reads_before(const Node& node, const Region& region, const Expr& state, int result) {
  const int loads = static_cast<int>(region.loads.size());
  for (int i = 0; i < loads; ++i) {
    if (!storage_of(node.inputs[i]).is(state)) continue;
    if (offset_of(node.inputs[i]) != 0 || !region.loads[i].is_all_of(count(state))) return false;
    const auto reads_it = [&](const Region::Instruction& later) {
      return contains(later.arguments, i);
    };
    if (std::ranges::any_of(std::span(region.code).subspan(result - loads + 1), reads_it))
      return false;
  }
  return true;
}

}  // namespace

std::vector<FinalUpdate> final_updates(const Exprs& outputs,
                                       const std::vector<Parameter>& updated) {
  if (updated.empty()) return {};
  NodeSet is_read;
  for (const Expr& x : topological_order(outputs)) {
    for (const Expr& in : x.node().inputs) {
      if (!is_alias(x)) is_read.insert(&storage_of(in).node());
    }
  }
  const std::size_t first = outputs.size() - updated.size();
  for (const Expr& x : std::span(outputs).first(first)) is_read.insert(&storage_of(x).node());

  std::vector<FinalUpdate> all;
  NodeMap<std::size_t> numbers;
  for (std::size_t i = 0; i < updated.size(); ++i) {
    const Expr& value = outputs[first + i];
    const Expr& x = storage_of(value);
    const std::optional<JointRegion> joint = JointRegion::of(x.node());
    if (!joint || joint->reduce || count(x) == 0 || is_read.contains(&x.node()) ||
        count(value) != product(joint->region.shape))
      continue;
    const auto [number, is_new] = numbers.emplace(&x.node(), all.size());
    if (is_new) all.push_back({x, std::vector<FinalUpdate::Result>(joint->results.size())});
    const Int part = offset_of(value) / bytes(value);
    all[number].results[part] = {
        i, reads_before(x.node(), joint->region, updated[i], joint->results[part])};
  }

  // They may run in any order, so none overwrites what another reads.
  NodeMap<std::size_t> readers;
  for (std::size_t k = 0; k < all.size(); ++k) {
    for (const Expr& in : all[k].node.node().inputs) {
      const auto [reader, is_first] = readers.emplace(&storage_of(in).node(), k);
      if (reader != k) reader = all.size();
    }
  }
  for (std::size_t k = 0; k < all.size(); ++k) {
    for (FinalUpdate::Result& result : all[k].results) {
      const std::size_t* reader = readers.find(&updated[result.update].node());
      result.may_overwrite &= reader == nullptr || *reader == k;
    }
  }
  return all;
}

}  // namespace faltung
