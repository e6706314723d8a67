#include "runtime/schedule.h"

#include <set>

#include "graph/walk.h"
#include "ops/interrupt.h"
#include "passes/fused.h"
#include "runtime/concat_alias.h"
#include "runtime/depth_first.h"
#include "runtime/final_updates.h"
#include "runtime/loop_kernel.h"
#include "runtime/memory_planner.h"
#include "runtime/order.h"

namespace faltung {
namespace {

using Kind = Place::Kind;

/// The outputs, with a copy of each that would otherwise share memory with a leaf or an output.
Exprs with_own_memory(Exprs outputs) {
  std::set<std::pair<const Node*, Int>> taken;
  for (Expr& x : outputs) {
    const Expr& storage = storage_of(x);
    if (is_leaf(storage) || !taken.emplace(&storage.node(), offset_of(x)).second) {
      x = Region::copy(x, Strided::compact(extents(x)), "copy");
    }
  }
  return outputs;
}

class Scheduler {
 public:
  Scheduler(const Graph& graph, const DevicePtr& device, Math math) : device_(device), math_(math) {
    for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
      places_[&graph.inputs[i].node()] = {Kind::argument, i};
    }
    for (std::size_t i = 0; i < graph.updated.size(); ++i) {
      places_[&graph.updated[i].node()] = {Kind::state, i};
    }
  }

  Schedule run(const Exprs& outputs, const std::vector<Parameter>& updated, bool frugal) && {
    const bool overwrites = frugal && &device_->memory() == &DeviceMemory::host();
    const Exprs last =
        place_outputs(outputs, updated.size(),
                      overwrites ? final_updates(outputs, updated) : std::vector<FinalUpdate>());
    const Exprs order = execution_order(outputs, last);
    aliases_ = alias_in_concats(order, outputs, *device_);
    for (const Expr& x : order) {
      if (is_leaf(x) || is_alias(x)) continue;
      poll_interrupt();
      place(x);
      if (needs_task(x)) add_task(x);
    }
    if (frugal) {
      fuse_depth_first_chains(result_.tasks, lifetimes_, *device_);
      overwrite_operands();
    }
    lay_out_arena();
    return std::move(result_);
  }

 private:
  Int now() const { return std::ssize(result_.tasks); }

  /// Returns the nodes of the final updates, each of whose results gets a buffer of its own.
  Exprs place_outputs(const Exprs& outputs, std::size_t updates,
                      const std::vector<FinalUpdate>& finals) {
    result_.outputs.resize(outputs.size());
    result_.final_tasks = finals.size();
    const auto add_result = [&](const Expr& x) {
      result_.results.push_back(x);
      return Place{Kind::result, result_.results.size() - 1};
    };
    Exprs last;
    for (const auto& [node, results] : finals) {
      std::vector<Place>& parts = parts_[&node.node()];
      for (const auto& [update, may_overwrite] : results) {
        const std::size_t output = outputs.size() - updates + update;
        parts.push_back(result_.outputs[output] = add_result(outputs[output]));
        if (may_overwrite) result_.overwrites.emplace_back(parts.back().index, update);
      }
      places_[&node.node()] = parts[0];
      last.push_back(node);
    }
    result_.final_results = result_.results.size();
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Expr& storage = storage_of(outputs[i]);
      if (parts_.contains(&storage.node())) continue;
      if (!places_.contains(&storage.node())) places_[&storage.node()] = add_result(storage);
      result_.outputs[i] = read(outputs[i]);
    }
    return last;
  }

  bool lies_in(const Expr& part, const Expr& whole) const {
    const ConcatAlias* alias = aliases_.find(&part.node());
    return alias != nullptr && alias->whole.is(whole);
  }

  bool needs_task(const Expr& x) const {
    const ConcatAlias* alias = aliases_.find(&x.node());
    if (count(x) == 0 || (alias != nullptr && alias->is_slice)) return false;
    const auto in_place = [&](const Expr& part) { return lies_in(part, x); };
    return !as<Concat>(x) || !std::ranges::all_of(x.node().inputs, in_place);
  }

  /// A buffer in the arena. Until the arena is laid out, its index is that of its lifetime.
  Place reserve(Int bytes) {
    lifetimes_.push_back({bytes, now(), now()});
    return {Kind::arena, lifetimes_.size() - 1};
  }

  /// Gives x its memory, unless it has some. A concatenation gets it for the first of its parts.
  Place place(const Expr& x) {
    if (const Place* known = places_.find(&x.node())) return *known;
    const ConcatAlias* alias = aliases_.find(&x.node());
    if (alias == nullptr) return places_[&x.node()] = reserve(bytes(x));
    // Concatenations may nest thousands deep, so this does not recurse.
    std::vector<const Expr*> nested = {&x};
    while (!places_.contains(&alias->whole.node()) && aliases_.contains(&alias->whole.node()))
      alias = aliases_.find(&nested.emplace_back(&alias->whole)->node());
    Place inner = place(alias->whole);
    if (inner.kind == Kind::arena) lifetimes_[inner.index].last = now();
    for (; !nested.empty(); nested.pop_back()) {
      alias = aliases_.find(&nested.back()->node());
      inner = {inner.kind, inner.index, inner.offset + alias->offset, alias->pitch};
      places_[&nested.back()->node()] = inner;
    }
    return inner;
  }

  bool is_fixed(const Expr& x) const {
    const Place* place = places_.find(&storage_of(x).node());
    return place == nullptr || place->kind == Kind::weight;
  }

  Place add_weight(const Expr& leaf, const std::optional<Packing>& packing) {
    const auto* derived = as<Derived>(leaf);
    result_.weights.push_back(
        Weight::shared(derived != nullptr ? derived->source : leaf, packing, device_, math_));
    return {Kind::weight, result_.weights.size() - 1};
  }

  Place read(const Expr& x) {
    const Expr& storage = storage_of(x);
    if (!places_.contains(&storage.node())) places_[&storage.node()] = add_weight(storage, {});
    Place place = places_.at(&storage.node());
    if (place.kind == Kind::arena) lifetimes_[place.index].last = now();
    place.offset += offset_of(x);
    return place;
  }

  void add_task(const Expr& x) {
    const Exprs& inputs = x.node().inputs;
    Schedule::Task task{x, {}, {}, {}, places_.at(&x.node()), {}, {}};
    if (const std::vector<Place>* parts = parts_.find(&x.node())) task.parts = *parts;
    Placement& placement = task.placement;
    placement.pitch = task.out.pitch;
    std::vector<bool>& fixed = placement.fixed;
    for (const Expr& in : inputs) {
      fixed.push_back(is_fixed(in) && count(in) == count(storage_of(in)));
      const ConcatAlias* alias = aliases_.find(&in.node());
      placement.pitches.push_back(alias != nullptr ? alias->pitch : 0);
      placement.in_place.push_back(lies_in(in, x));
    }
    LoopKernel loop;
    try {
      if (repeats(x.node())) loop = loop_kernel(x.node(), fixed, device_, math_);
      task.kernel = loop.kernel.run ? loop.kernel : device_->lower(x.node(), placement);
    } catch (Error& error) {
      error.add_context(x.node().op->name() + ": ", in_node(x.name()));
      throw;
    }
    const std::optional<Packing>& packing = task.kernel.packing;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const bool prepacked = packing && packing->operand == i && fixed[i];
      task.in.push_back(prepacked ? add_weight(storage_of(inputs[i]), packing) : read(inputs[i]));
    }
    for (const std::shared_ptr<Weight>& weight : loop.weights) {
      task.in.push_back({Kind::weight, result_.weights.size()});
      result_.weights.push_back(weight);
    }
    if (packing && !fixed[packing->operand]) task.packed = reserve(packing->bytes);
    task.scratch = reserve(task.kernel.scratch_bytes);
    result_.tasks.push_back(std::move(task));
  }

  /// The lifetime of the operand whose memory task `i` may write its result to, if there is one.
  std::optional<std::size_t> dead_operand(Int i) const {
    const Schedule::Task& task = result_.tasks[i];
    if (task.fused_into_next || task.out.kind != Kind::arena || task.out.pitch != 0) return {};
    const Lifetime& result = lifetimes_[task.out.index];
    if (result.bytes != bytes(task.node)) return {};
    // In a depth-first chain, the operands of the earlier links come first.
    const std::size_t first_own = task.in.size() - task.node.node().inputs.size();
    for (const std::size_t k : task.kernel.overwrites) {
      const Place& place = task.in[first_own + k];
      if (place.kind != Kind::arena || place.offset != 0 || place.pitch != 0) continue;
      const auto is_same_buffer = [&](const Place& in) {
        return in.kind == Kind::arena && in.index == place.index;
      };
      const Lifetime& life = lifetimes_[place.index];
      const bool read_once = std::ranges::count_if(task.in, is_same_buffer) == 1;
      // Either buffer may hold a layer's sums too.
      const bool fits =
          life.bytes >= bytes(operand(task.node, k)) && life.bytes < result.bytes / 8 * 9 + 8;
      if (read_once && life.last == i && fits) return place.index;
    }
    return {};
  }

  /// A result takes over the memory of an operand that dies there, which is then in the cache.
  void overwrite_operands() {
    std::vector<std::size_t> moved_to(lifetimes_.size());
    std::iota(moved_to.begin(), moved_to.end(), 0);
    for (Int i = 0; i < now(); ++i) {
      Schedule::Task& task = result_.tasks[i];
      for (Place& in : task.in) {
        if (in.kind == Kind::arena) in.index = moved_to[in.index];
      }
      const std::optional<std::size_t> dead = dead_operand(i);
      if (!dead) continue;
      lifetimes_[*dead].last = lifetimes_[task.out.index].last;
      lifetimes_[*dead].bytes =
          std::max(lifetimes_[*dead].bytes, std::exchange(lifetimes_[task.out.index].bytes, 0));
      moved_to[task.out.index] = *dead;
      task.out.index = *dead;
    }
  }

  void lay_out_arena() {
    const DeviceMemory& memory = device_->memory();
    const ArenaLayout layout = plan_memory(lifetimes_, memory.alignment(), memory.largest_buffer());
    result_.arena_bytes = layout.segment_bytes;
    const auto settle = [&](Place& place) {
      if (place.kind != Kind::arena) return;
      const auto [segment, offset] = layout.spots[place.index];
      place.index = segment;
      place.offset += offset;
    };
    for (Schedule::Task& task : result_.tasks) {
      std::ranges::for_each(task.in, settle);
      settle(task.out);
      settle(task.scratch);
      if (task.packed) settle(*task.packed);
    }
  }

  const DevicePtr& device_;
  Math math_;
  NodeMap<Place> places_;
  NodeMap<std::vector<Place>> parts_;
  NodeMap<ConcatAlias> aliases_;
  std::vector<Lifetime> lifetimes_;
  Schedule result_;
};

}  // namespace

void Schedule::Task::launch(std::span<Address> operands, Address result, Address work,
                            Address packing, std::span<const Address> results) const {
  if (fused_into_next) return;
  try {
    if (packed && kernel.packing) {
      Address& operand = operands[kernel.packing->operand];
      kernel.packing->run(operand, packing);
      operand = packing;
    }
    kernel.run({operands, result, work, results});
  } catch (Error& error) {
    error.add_context(node.node().op->name() + ": ", in_node(node.name()));
    throw;
  }
}

bool is_alias(const Expr& x) { return as<Reshape>(x) || as<Part>(x); }

bool is_leaf(const Expr& x) { return as<Input>(x) || as<Derived>(x) || is_stored(x.node()); }

const Expr& storage_of(const Expr& x) {
  const Expr* y = &x;
  while (is_alias(*y)) y = &operand(*y);
  return *y;
}

Int offset_of(const Expr& x) {
  Int elements = 0;
  for (const Expr* y = &x; is_alias(*y); y = &operand(*y)) {
    if (const auto* part = as<Part>(*y)) elements += part->first.value();
  }
  return elements * item_size(x.dtype());
}

Schedule schedule(const Graph& graph, const DevicePtr& device, Math math, bool frugal) {
  return Scheduler(graph, device, math).run(with_own_memory(graph.outputs), graph.updated, frugal);
}

}  // namespace faltung
