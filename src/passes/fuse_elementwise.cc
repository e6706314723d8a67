#include "ops/map.h"
#include "passes/fused.h"
#include "passes/passes.h"
#include "passes/view.h"

namespace faltung {
namespace {

// A region's registers are strips that should stay in the L1 cache together.
constexpr int kMostInstructions = 24;
// On a GPU each load is an argument of 16 bytes, and OpenCL promises room for only 1,024.
constexpr int kMostLoads = 56;

/// Whether computing x again, as x - mean in a norm, costs less than storing it and reading it.
bool is_cheap(const Expr& x) {
  const bool one_operation =
      is_map(x, Scalar::add) || is_map(x, Scalar::subtract) || is_map(x, Scalar::multiply);
  return one_operation && std::ranges::any_of(x.node().inputs, [](const Expr& in) {
           return as<Broadcast>(in) != nullptr;
         });
}

/// At most so many loads come to a region with x, whose own value it then does not load.
int added_loads(const Expr& x) {
  int loads = -1;
  for (const Expr& input : x.node().inputs) loads += is_cheap(input) ? 2 : 1;
  return loads;
}

struct Extent {
  int instructions = 0, loads = 1;

  bool has_room_for(const Expr& x) const {
    return instructions < kMostInstructions && loads + added_loads(x) <= kMostLoads;
  }
};

struct Readers {
  /// The one region that reads a node, or null if there is none such.
  const Node* region;
  bool only_regions;
};

/// For each elementwise node, the root of its region: a node joins a region if nothing outside
/// reads it. The root is null for a node that each of several regions computes for itself.
NodeMap<const Node*> group(const Exprs& order, const Exprs& outputs, const NodeSet& repeated,
                           const PassContext& context) {
  NodeMap<Readers> readers(order.size());
  for (const Expr& output : outputs) readers[&output.node()] = {nullptr, false};
  NodeMap<const Node*> roots;
  NodeMap<Extent> sizes;
  for (std::size_t i = order.size(); i-- > 0;) {
    const Node& node = order[i].node();
    const Node* root = nullptr;
    const bool repeats = repeated.contains(&node);
    if (repeats) {
      roots[&node] = nullptr;
    } else if (is_elementwise(order[i])) {
      const auto [region, only_regions] = readers.at(&node);
      const bool joins = region != nullptr ? sizes[region].has_room_for(order[i])
                                           : only_regions && is_cheap(order[i]);
      root = joins && context.trace.allow(region != nullptr ? "fuse_elementwise" : "recompute",
                                          node.name)
                 ? region
                 : &node;
      roots[&node] = root;
      ++sizes[root].instructions;
      sizes[root].loads += added_loads(order[i]);
    }
    for (const Expr& input : node.inputs) {
      Readers& entry = readers.emplace(&input.node(), {root, true}).first;
      entry = {entry.region == root ? root : nullptr,
               entry.only_regions && (root != nullptr || repeats)};
    }
  }
  return roots;
}

Expr build_region(const Expr& root, const NodeMap<const Node*>& roots, const NodeMap<View>& views,
                  int repeat = 0) {
  const auto outside = [&](const Expr& x) {
    const Node* const* found = roots.find(&x.node());
    return found == nullptr || (*found != nullptr && *found != &root.node());
  };
  const Exprs members = topological_order({root}, outside);
  Region region{extents(root), {}, {}, "elementwise", repeat};
  Exprs operands;
  NodeMap<int> registers;
  const auto define = [&](const Expr& x) {
    return registers.emplace(&x.node(), static_cast<int>(registers.size())).second;
  };
  for (const Expr& member : members) {
    for (const Expr& input : member.node().inputs) {
      if (!outside(input) || !define(input)) continue;
      operands.push_back(views.at(&input.node()).base);
      region.loads.push_back(views.at(&input.node()).access);
    }
  }
  for (const Expr& member : members) {
    using enum Region::Instruction::Kind;
    const Map* op = as<Map>(member);
    const auto kind = as<Where>(member) ? where : cast;
    region.code.push_back({op != nullptr ? map : kind, op != nullptr ? op->op : Scalar{},
                           member.dtype(), lookup(registers, member.node().inputs)});
    define(member);
  }
  return make(std::move(region), std::move(operands));
}

}  // namespace

Exprs fuse_elementwise(const Exprs& outputs, const PassContext& context) {
  const Exprs order = topological_order(outputs);
  const NodeSet repeated = values_to_repeat(order, outputs, context);
  const NodeMap<const Node*> roots = group(order, outputs, repeated, context);
  const NodeMap<int> uses = count_uses(order, outputs);
  // Each value both ways. The form in memory is dropped again unless some kernel asks for it.
  NodeMap<View> views(order.size());
  NodeMap<Expr> in_memory(order.size());
  int repeats = 0;
  // An operand for one kernel, which gets a region of its own if the value is repeated.
  const auto operand_for = [&](const Expr& x) {
    const Expr& source = as<Reshape>(x) ? operand(x) : x;
    if (!repeated.contains(&source.node())) return in_memory.at(&x.node());
    const NameScope scope(source.name());
    const Expr region = build_region(source, roots, views, ++repeats);
    return source.is(x) ? region : with_inputs(x, {region});
  };
  for (const Expr& x : order) {
    const Node& node = x.node();
    const Node* const* root = roots.find(&node);
    if (root != nullptr && *root != &node && !repeated.contains(&node)) continue;
    const NameScope scope(x.name());
    std::optional<View> view;
    if (root == nullptr && node.inputs.size() == 1) {
      view = look_through(x, views.at(&operand(x).node()));
    }
    Expr& stored = in_memory[&node];
    if (root != nullptr) {
      stored = build_region(x, roots, views);
    } else if (view && !as<Reshape>(x)) {
      stored = Region::copy(view->base, view->access, view->label);
    } else if (as<Reduce>(x) && is_elementwise(operand(x)) &&
               (uses.at(&operand(x).node()) == 1 || repeated.contains(&operand(x).node())) &&
               context.trace.allow("fuse_reduction", x.name())) {
      const Expr& region = in_memory.at(&operand(x).node());
      stored = make(ReducedRegion{*as<Reduce>(x), *as<Region>(region)}, region.node().inputs);
    } else if (as<Reshape>(x)) {
      stored = with_inputs(x, lookup(in_memory, node.inputs));
    } else {
      Exprs operands;
      std::ranges::transform(node.inputs, std::back_inserter(operands), operand_for);
      stored = with_inputs(x, std::move(operands));
    }
    views[&node] = view ? *std::move(view) : View{stored, Strided::compact(extents(x))};
  }
  return lookup(in_memory, outputs);
}

}  // namespace faltung
