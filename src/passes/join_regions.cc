// Fewer launches and fewer passes over memory. On the CPU, regions that share an operand become one
// with several results, as an optimiser's updates do, and so do sums. A device that compiles its
// regions joins more. In the gradient of a batch norm and its ReLU, for example:
//
//   - the two sums over the pixels become one kernel with two results;
//   - so does all that follows for each channel, down to the updates of the scale and the bias;
//   - the masked gradient is never stored. Both of its readers compute it from the norm's input.
#include <map>

#include "passes/fused.h"
#include "passes/passes.h"

namespace faltung {
namespace {

// The results of a joint region share one buffer, which lives as long as any of them does. Up to
// this many elements, that wastes little memory, and a launch takes longer than the work.
constexpr Int kSmall = 1 << 16;
// Each load is a buffer argument of 16 bytes, and OpenCL promises room for 1,024.
constexpr std::size_t kMostJointLoads = 48;
// About as many as a GPU computes in the time in which it reads and writes one element.
constexpr std::size_t kMostJointInstructions = 64;
// As many as a region of its own may have.
constexpr std::size_t kMostInterpreted = 24;
// Joined sums need the CPU's vector machine, which has this many temporaries.
constexpr std::size_t kMostSummed = 16;
// A reduction takes 2 kB of local memory for each result, and OpenCL promises 32.
constexpr std::size_t kMostMembers = 12;
// Each round can only shorten what is read, and norms settle in two.
constexpr int kMostRounds = 3;

/// The values on the axes whose size is not 1.
Extents squeezed(const Extents& values, const Extents& shape) {
  Extents result;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) result.push_back(values[axis]);
  }
  return result;
}
Extents squeezed(const Extents& shape) { return squeezed(shape, shape); }

/// What a kernel reads, with axes of size 1 left out.
struct Load {
  Expr operand;
  Int offset = 0;
  Extents strides{};
  /// Whether each position reads the operand's own element, which could be computed there instead.
  bool is_aligned = false;

  bool operator==(const Load& other) const {
    return operand.is(other.operand) && offset == other.offset && strides == other.strides;
  }
};

/// A node as a scalar program. Nothing if it is not one.
std::optional<JointRegion> program_of(const Expr& x) {
  const std::optional<JointRegion> program = JointRegion::of(x.node());
  return program && product(program->region.shape) > 0 ? program : std::nullopt;
}

Load load_of(const Expr& operand, const Strided& access) {
  const Extents shape = squeezed(access.shape);
  const Extents strides = squeezed(access.strides, access.shape);
  return {operand, access.offset, strides,
          strides == compact_strides(shape) && shape == squeezed(extents(operand))};
}

/// The nodes that one kernel computes.
struct JointKernel {
  /// Those whose values it can give, and those together with the ones that it only uses.
  Exprs members, computed;
  std::vector<Load> loads;
  std::size_t instructions = 0;
  /// The number of the last group that must be complete before this one starts.
  std::size_t after = 0;
  bool is_elementwise = false;

  static JointKernel of(const Expr& x, const std::optional<JointRegion>& program) {
    JointKernel group{{x}, {x}, {}};
    for (std::size_t i = 0; i < x.node().inputs.size(); ++i) {
      group.loads.push_back(program ? load_of(operand(x, i), program->region.loads[i])
                                    : Load{operand(x, i)});
    }
    group.instructions = program ? program->region.code.size() : 0;
    group.is_elementwise = program && !program->reduce;
    return group;
  }

  bool computes(const Expr& x) const {
    return std::ranges::any_of(computed, [&](const Expr& each) { return each.is(x); });
  }
  bool computes(const Load& load) const { return load.is_aligned && computes(load.operand); }
  bool lacks(const Load& load) const { return !computes(load) && !contains(loads, load); }

  bool has_room_for(const JointKernel& other) const {
    return loads.size() + other.loads.size() <= kMostJointLoads &&
           instructions + other.instructions <= kMostJointInstructions;
  }

  /// The bytes that it would read besides its own, if it also did the other's work.
  Int extra_bytes(const JointKernel& other) const {
    Int total = 0;
    for (const Load& load : other.loads) {
      // A broadcast reads fewer elements than it gives, and a slice fewer than its operand holds.
      const Int elements = std::min(count(load.operand), count(other.members[0]));
      if (lacks(load)) total += elements * item_size(load.operand.dtype());
    }
    return total;
  }

  void take_on(const JointKernel& other) {
    for (const Expr& x : other.computed) {
      if (!computes(x)) computed.push_back(x);
    }
    instructions += other.instructions;
    std::erase_if(loads, [&](const Load& load) { return computes(load); });
    for (const Load& load : other.loads) {
      if (lacks(load)) loads.push_back(load);
    }
  }
};

class Joiner {
 public:
  Joiner(const Exprs& outputs, const PassContext& context)
      : outputs_(outputs),
        trace_(context.trace),
        compiles_(context.compiles_regions),
        has_kernel_(context.has_kernel) {
    for (Expr x : outputs) {
      while (as<Reshape>(x)) x = Expr(operand(x));
      is_output_.insert(&x.node());
    }
  }

  Exprs run() && {
    for (const Expr& x : topological_order(outputs_)) add(x);
    // This is an order in which they can run.
    std::ranges::stable_sort(groups_, {}, &JointKernel::after);
    bool changed = compiles_;
    for (int round = 0; changed && round < kMostRounds; ++round) changed = recompute();
    find_readers([](JointKernel& /*group*/) {});
    for (const JointKernel& group : groups_) rebuild(group);
    return lookup(rebuilt_, outputs_);
  }

 private:
  /// What must be equal for nodes to be joined: `after`, the type, the shape and the reduction.
  using Kind = std::tuple<std::size_t, DType, Extents, std::optional<Scalar>, Extents>;

  bool can_share_buffer(const Expr& x) const {
    return count(x) <= kSmall || is_output_.contains(&x.node());
  }

  // Nodes that wait for the same group are joined. No path between two of them leaves their
  // kernel, since whatever lay on it would be a later group to wait for.
  void add(const Expr& x) {
    const std::optional<JointRegion> program = program_of(x);
    JointKernel own = JointKernel::of(x, program);
    const bool can_join =
        program && can_share_buffer(x) &&
        (compiles_ || own.is_elementwise || has_kernel_(make(*program, x.node().inputs).node()));
    // Leaves are there from the start, wherever they come in the order.
    own.after = own.loads.empty() ? 0 : 1;
    for (const Load& load : own.loads) {
      const Expr& source = load.operand;
      if (source.node().inputs.empty()) continue;
      const std::size_t number = numbers_.at(&source.node()).group;
      const bool fits_inside = can_join && own.is_elementwise && load.is_aligned &&
                               groups_[number].is_elementwise && can_share_buffer(source) &&
                               source.dtype() == x.dtype();
      own.after = std::max(own.after, fits_inside ? groups_[number].after : number + 1);
    }
    numbers_[&x.node()] = {numbers_.size(), groups_.size()};
    if (can_join) {
      const Extents& shape = program->region.shape;
      const Kind kind{own.after, x.dtype(), squeezed(shape),
                      program->reduce ? std::optional(program->reduce->op) : std::nullopt,
                      squeezed(extents(x), shape)};
      const auto [open, is_new] = open_groups_.emplace(kind, groups_.size());
      if (!is_new && join(groups_[open->second], own)) {
        numbers_[&x.node()].group = open->second;
        return;
      }
      open->second = groups_.size();
    }
    groups_.push_back(std::move(own));
  }

  /// An interpreter gains only from loads that are shared, and its registers must stay in L1.
  static bool pays_to_interpret(const JointKernel& group, const JointKernel& one) {
    const auto is_shared = [&](const Load& load) { return load.is_aligned && !group.lacks(load); };
    const std::size_t most = one.is_elementwise ? kMostInterpreted : kMostSummed;
    return group.instructions + one.instructions <= most &&
           std::ranges::any_of(one.loads, is_shared);
  }

  bool join(JointKernel& group, const JointKernel& one) {
    if (!compiles_ && !pays_to_interpret(group, one)) return false;
    if (group.members.size() == kMostMembers || !group.has_room_for(one) ||
        !trace_.allow("join_regions", one.members[0].name()))
      return false;
    group.members.push_back(one.members[0]);
    group.take_on(one);
    return true;
  }

  /// Notes who reads each node, from the outputs back. `visit` sees a group once all its readers
  /// are known, and may take some away.
  void find_readers(const std::function<void(JointKernel&)>& visit) {
    readers_ = {};
    for (const Expr& x : outputs_) readers_[&x.node()].push_back(nullptr);
    for (std::size_t i = groups_.size(); i-- > 0;) {
      JointKernel& group = groups_[i];
      visit(group);
      if (!results_of(group).empty()) note_reads(group, group.loads);
    }
  }

  void note_reads(JointKernel& reader, const std::vector<Load>& loads) {
    for (const Load& load : loads)
      readers_[&load.operand.node()].push_back(load.is_aligned ? &reader : nullptr);
  }

  Exprs results_of(const JointKernel& group) {
    Exprs results = group.members;
    std::erase_if(results, [&](const Expr& x) { return readers_[&x.node()].empty(); });
    return results;
  }

  /// Lets readers compute a region for themselves, wherever less memory is then read and written.
  bool recompute() {
    bool changed = false;
    find_readers([&](const JointKernel& group) {
      if (!group.is_elementwise || group.members.size() > 1) return;
      const Expr& x = group.members[0];
      const std::vector<JointKernel*> readers = std::exchange(readers_[&x.node()], {});
      const auto can_compute = [&](const JointKernel* reader) {
        return reader != nullptr && reader->has_room_for(group);
      };
      const bool is_dropped =
          std::ranges::all_of(readers, can_compute) && pays_to_drop(group, readers);
      for (JointKernel* reader : readers) {
        if (can_compute(reader) && (is_dropped || reader->extra_bytes(group) < bytes(x)) &&
            trace_.allow("recompute", x.name())) {
          std::vector<Load> added = group.loads;
          std::erase_if(added, [&](const Load& load) { return !reader->lacks(load); });
          reader->take_on(group);
          note_reads(*reader, added);
          changed = true;
        } else {
          readers_[&x.node()].push_back(reader);
        }
      }
    });
    return changed;
  }

  static bool pays_to_drop(const JointKernel& group, const std::vector<JointKernel*>& readers) {
    const Int size = bytes(group.members[0]);
    Int if_stored = JointKernel{}.extra_bytes(group) + size;
    Int if_dropped = 0;
    for (const JointKernel* reader : readers) {
      const Int extra = reader->extra_bytes(group);
      if_stored += std::min(size, extra);
      if_dropped += extra;
    }
    return if_dropped < if_stored;
  }

  void rebuild(const JointKernel& group) {
    const Exprs results = results_of(group);
    if (results.empty()) return;
    const Expr& first = results[0];
    const NameScope scope(first.name());
    if (group.computed.size() == 1) {
      rebuilt_[&first.node()] = with_inputs(first, lookup(rebuilt_, first.node().inputs));
      return;
    }
    Exprs operands;
    for (const Load& load : group.loads) operands.push_back(rebuilt_.at(&load.operand.node()));
    const Expr all = make(joint_program(group, results), operands);
    for (Int i = 0; i < std::ssize(results); ++i) {
      const Expr& x = results[i];
      rebuilt_[&x.node()] = results.size() > 1 ? make(Part{i * count(x), x.shape()}, {all}) : all;
    }
  }

  JointRegion joint_program(const JointKernel& group, const Exprs& results) const {
    JointRegion joint = program_of(results[0]).value();
    Region& region = joint.region;
    region = {region.shape, {}, {}, "elementwise"};
    for (const Load& load : group.loads) {
      Strided& access = region.loads.emplace_back(load.offset, Extents{}, region.shape);
      auto stride = load.strides.begin();
      for (const Int size : region.shape) access.strides.push_back(size == 1 ? 0 : *stride++);
    }

    Exprs order = group.computed;
    std::ranges::sort(order, {}, [&](const Expr& x) { return numbers_.at(&x.node()).node; });
    NodeMap<int> values;
    for (const Expr& x : order) {
      const Region own = program_of(x).value().region;
      std::vector<int> registers;
      for (std::size_t i = 0; i < own.loads.size(); ++i) {
        const Load load = load_of(operand(x, i), own.loads[i]);
        const auto place = std::ranges::find(group.loads, load) - group.loads.begin();
        registers.push_back(group.computes(load) ? values.at(&load.operand.node())
                                                 : static_cast<int>(place));
      }
      for (Region::Instruction instruction : own.code) {
        instruction.arguments = permuted(registers, instruction.arguments);
        registers.push_back(static_cast<int>(region.loads.size() + region.code.size()));
        region.code.push_back(std::move(instruction));
      }
      values[&x.node()] = registers.back();
    }
    joint.results = lookup(values, results);
    return joint;
  }

  /// A node's place in the topological order, and its group's place until the groups are sorted.
  struct Numbers {
    std::size_t node, group;
  };

  const Exprs& outputs_;
  Trace& trace_;
  bool compiles_;
  const HasKernel& has_kernel_;
  NodeSet is_output_;
  NodeMap<Numbers> numbers_;
  std::vector<JointKernel> groups_;
  /// For each kind, the group that takes further nodes.
  std::map<Kind, std::size_t> open_groups_;
  /// Null for a reader that needs the node in memory.
  NodeMap<std::vector<JointKernel*>> readers_;
  NodeMap<Expr> rebuilt_;
};

}  // namespace

Exprs join_regions(const Exprs& outputs, const PassContext& context) {
  return Joiner(outputs, context).run();
}

}  // namespace faltung
