// Depth-first order suits a forward pass. In a backward pass it would follow the input gradients
// all the way down, and keep each of them until the weight gradients have their turn. So a node
// that frees memory, or takes little, runs as soon as it can.
#include "runtime/order.h"

#include "graph/walk.h"
#include "passes/bit_ops.h"
#include "passes/fused.h"
#include "runtime/schedule.h"

namespace faltung {
namespace {

/// Such a node runs just before its reader, and counts as a part of it.
bool is_repeat(const Expr& x) {
  return as<UnpackBits>(x) || (as<Region>(x) && as<Region>(x)->repeat > 0);
}

class Sequencer {
 public:
  Sequencer(const Exprs& depth_first, const Exprs& outputs, const Exprs& last) {
    NodeMap<std::size_t> numbers(depth_first.size());
    for (const Expr& x : depth_first) {
      if (is_leaf(x) || is_alias(x) || is_repeat(x)) continue;
      Step step{.node = x, .bytes = bytes(x)};
      const auto note_read = [&](const Expr& operand) {
        const std::size_t* number = numbers.find(&storage_of(operand).node());
        if (number == nullptr || contains(step.operands, *number)) return;
        step.operands.push_back(*number);
        steps_[*number].readers.push_back(steps_.size());
      };
      for (const Expr& in : x.node().inputs) {
        note_read(in);
        if (is_repeat(storage_of(in)))
          std::ranges::for_each(storage_of(in).node().inputs, note_read);
      }
      numbers[&x.node()] = steps_.size();
      steps_.push_back(std::move(step));
    }
    // Results are in memory of their own throughout.
    for (const Expr& x : outputs) {
      if (const std::size_t* number = numbers.find(&storage_of(x).node()))
        steps_[*number].bytes = 0;
    }
    for (const Expr& x : last) steps_[numbers.at(&x.node())].is_last = true;
  }

  struct Sequence {
    Exprs nodes;
    Int peak = 0;
  };

  Sequence run(bool hoists) {
    sequence_ = {};
    for (Step& step : steps_) {
      step.missing = step.operands.size();
      step.unread = step.readers.size();
      step.is_done = false;
    }
    std::vector<std::size_t> urgent;
    for (const bool at_end : {false, true}) {
      for (std::size_t i = 0; i < steps_.size(); ++i) {
        if (steps_[i].is_last == at_end) urgent.push_back(i);
        while (!urgent.empty()) {
          Step& step = steps_[urgent.back()];
          urgent.pop_back();
          if (step.is_done) continue;
          append(step);
          if (hoists) find_urgent(step, urgent);
        }
      }
    }
    return sequence_;
  }

 private:
  struct Step {
    Expr node;
    Int bytes;
    std::vector<std::size_t> operands{}, readers{};
    bool is_last = false, is_done = false;
    /// How many of its operands, and of its readers, have not run yet.
    std::size_t missing = 0, unread = 0;
  };

  void append(Step& step) {
    step.is_done = true;
    sequence_.nodes.push_back(step.node);
    held_ += step.bytes;
    sequence_.peak = std::max(sequence_.peak, held_);
    for (const std::size_t i : step.operands)
      held_ -= --steps_[i].unread == 0 ? steps_[i].bytes : 0;
    for (const std::size_t i : step.readers) --steps_[i].missing;
  }

  bool is_urgent(const Step& step) const {
    constexpr Int kFewBytes = 16 << 10;
    if (step.is_done || step.is_last || step.missing > 0) return false;
    Int freed = 0;
    Int largest = 0;
    for (const std::size_t i : step.operands) {
      freed += steps_[i].unread == 1 ? steps_[i].bytes : 0;
      largest = std::max(largest, steps_[i].bytes);
    }
    return step.bytes <= std::max({freed, largest / 4, kFewBytes});
  }

  /// Adds the steps that have become urgent, so that the one with the smallest result comes next.
  void find_urgent(const Step& done, std::vector<std::size_t>& urgent) const {
    const Int before = std::ssize(urgent);
    const auto add_readers = [&](const Step& step) {
      for (const std::size_t i : step.readers) {
        if (is_urgent(steps_[i])) urgent.push_back(i);
      }
    };
    add_readers(done);
    for (const std::size_t i : done.operands) {
      if (steps_[i].unread == 1) add_readers(steps_[i]);
    }
    std::ranges::stable_sort(urgent.begin() + before, urgent.end(), std::greater(),
                             [&](std::size_t i) { return steps_[i].bytes; });
  }

  std::vector<Step> steps_;
  Sequence sequence_;
  Int held_ = 0;
};

}  // namespace

Exprs execution_order(const Exprs& outputs, const Exprs& last) {
  Exprs depth_first = topological_order(outputs);
  if (outputs.size() == 1 && std::ranges::none_of(depth_first, is_repeat)) return depth_first;
  Sequencer sequencer(depth_first, outputs, last);
  Sequencer::Sequence plain = sequencer.run(false);
  Sequencer::Sequence hoisted = sequencer.run(true);
  Exprs& nodes = hoisted.peak < plain.peak ? hoisted.nodes : plain.nodes;
  nodes.insert(nodes.end(), outputs.begin(), outputs.end());
  return topological_order(nodes);
}

}  // namespace faltung
