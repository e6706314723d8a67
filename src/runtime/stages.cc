// A call first repeats the stages of the last call with its shapes, for as long as they give the
// same answers. From the first that differs the builder takes over, and finds most of its plans in
// a cache. Each stage computes all live values, so nothing is computed twice.
#include "runtime/stages.h"

#include "ops/annotations.h"
#include "ops/leaves.h"
#include "ops/map.h"
#include "ops/movement.h"
#include "runtime/float_mode.h"
#include "runtime/function_impl.h"

namespace faltung {

/// A call numbers its arguments and then each stage's results. Those are its slots.
struct Stage {
  /// Null if the answer is the one operand.
  PlanPtr plan;
  std::vector<std::size_t> operands;
  /// The slots that no later stage reads.
  std::vector<std::size_t> expired{};
  bool is_last = false;
  Tensor answer{};
  /// In a history this stands for `plan`, so that only the cache decides what is kept.
  std::optional<std::weak_ptr<const Specialization>> cached{};
};

namespace {

std::string_view bytes_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()), static_cast<std::size_t>(tensor.bytes())};
}

/// Whether computing it again costs no more than keeping it.
bool is_cheap(const Expr& x) {
  return is_elementwise(x) || as<Reshape>(x) || as<Part>(x) || as<Broadcast>(x) || as<Slice>(x) ||
         as<Transpose>(x);
}

/// Bytes that two stages share only if they compute the same, under the same names.
std::string signature(const Exprs& operands, const Exprs& order, const Exprs& outputs) {
  // The builder makes small constants anew each time, so they go by their contents.
  constexpr Int kLargestByContents = 4096;
  Key key;
  NodeMap<std::size_t> numbers(operands.size() + order.size());
  const auto add = [&](const auto& part) {
    for_each_attribute(part, [&](const auto& value) { key.add(value); });
  };
  add(std::vector{operands.size(), order.size()});
  for (const Expr& x : operands) {
    numbers.emplace(&x.node(), numbers.size());
    add(x.node().type);
  }
  for (const Expr& x : order) {
    numbers.emplace(&x.node(), numbers.size());
    const auto* constant = as<Constant>(x);
    const bool small = constant != nullptr && constant->value.bytes() <= kLargestByContents;
    add(small);
    if (small) {
      add(x.node().type);
      add(std::string(bytes_of(constant->value)));
    } else {
      add(x.node().op);
    }
    add(x.name());
    add(lookup(numbers, x.node().inputs));
  }
  add(lookup(numbers, outputs));
  return key.bytes;
}

class StagedCall {
 public:
  StagedCall(Function::Impl& function, const Function::Impl::Call& call,
             Function::Impl::Visit visit)
      : function_(function),
        target_(call.target),
        visit_(std::move(visit)),
        slots_(call.arguments()) {}

  void run() {
    const Snapshot snapshot;
    const auto last_stages = *target_->history->lock();
    if (last_stages && repeat(*last_stages)) return;
    for (const Expr& x : target_->graph.inputs) known_.emplace(&x.node(), known_.size());
    next_slot_ = known_.size();
    try {
      const Exprs outputs =
          target_->rest([this](const Expr& x, const Exprs& live) { return evaluate(x, live); });
      execute(stage_for(outputs, true));
    } catch (...) {
      release_plans();
      throw;
    }
    release_plans();
    auto stages = std::make_shared<const std::vector<Stage>>(std::move(done_));
    target_->history->lock()->swap(stages);
  }

  bool has_updates() const { return !updates_.empty(); }

  /// Applies the updates, and gives the results.
  std::vector<Tensor> finish() {
    function_.deliver(results_);
    Variable::Stores stores;
    for (auto& [state, value] : updates_)
      stores.emplace_back(&variable_of(state), std::move(value));
    Variable::store(std::move(stores));
    return std::move(results_);
  }

 private:
  /// Whether that made the whole call.
  bool repeat(const std::vector<Stage>& stages) {
    return std::ranges::all_of(stages, [&](const Stage& stage) {
      Stage again = stage;
      if (stage.cached) {
        again.plan = stage.cached->lock();
        if (!again.plan) return false;
        function_.plans.touch(*again.plan);
      }
      execute(std::move(again));
      return stage.is_last || bytes_of(done_.back().answer) == bytes_of(stage.answer);
    });
  }

  /// Leaves this call's plans to the cache.
  void release_plans() {
    std::vector in_use = {target_};
    for (Stage& stage : done_) {
      if (stage.plan) stage.cached = in_use.emplace_back(std::move(stage.plan));
    }
    function_.trim(in_use);
  }

  void execute(Stage stage) {
    Function::Arguments operands;
    for (const std::size_t slot : stage.operands) operands.push_back(slots_[slot]);
    if (stage.plan) {
      const std::vector<Parameter>& updated = stage.plan->graph.updated;
      if (visit_) visit_(*stage.plan, operands);
      results_ = stage.plan->executable->run(operands, nullptr);
      for (std::size_t i = updated.size(); i-- > 0; results_.pop_back()) {
        updates_.emplace_back(updated[i], std::move(results_.back()));
      }
      slots_.insert(slots_.end(), results_.begin(), results_.end());
    }
    if (!stage.is_last) stage.answer = on_host((stage.plan ? results_ : operands)[0]).copy();
    for (const std::size_t slot : stage.expired) slots_[slot] = {};
    done_.push_back(std::move(stage));
  }

  Exprs unknown_part_of(const Exprs& roots) const {
    return topological_order(roots, [&](const Expr& x) { return known_.contains(&x.node()); });
  }

  /// x, and the unknown values to keep. What follows from weights alone is left to be folded.
  Exprs outputs_for(const Expr& x, const Exprs& live) const {
    Exprs wanted = live;
    NodeSet is_live(live.size());
    for (const Expr& y : live) is_live.insert(&y.node());
    const auto is_kept = [&](const Expr& y) {
      return is_live.contains(&y.node()) || known_.contains(&y.node());
    };
    std::ranges::remove_copy_if(topological_order({x}, is_kept), std::back_inserter(wanted),
                                is_cheap);
    NodeSet varying;
    const auto varies = [&](const Expr& y) {
      return known_.contains(&y.node()) || varying.contains(&y.node());
    };
    for (const Expr& y : unknown_part_of(wanted)) {
      if (as<WithUpdate>(y) || std::ranges::any_of(y.node().inputs, varies)) {
        varying.insert(&y.node());
      }
    }
    Exprs outputs = {x};
    NodeSet listed;
    listed.insert(&x.node());
    for (const Expr& y : wanted) {
      if (varying.contains(&y.node()) && listed.insert(&y.node())) outputs.push_back(y);
    }
    return outputs;
  }

  Stage stage_for(const Exprs& outputs, bool is_last) const {
    const Exprs order = unknown_part_of(outputs);
    Exprs operands;
    NodeSet listed;
    const auto note = [&](const Expr& x) {
      if (known_.contains(&x.node()) && listed.insert(&x.node())) operands.push_back(x);
    };
    for (const Expr& x : order) std::ranges::for_each(x.node().inputs, note);
    std::ranges::for_each(outputs, note);
    const auto compile = [&] {
      Exprs inputs;
      for (const Expr& x : operands) inputs.push_back(input(x.name(), x.shape(), x.dtype()));
      Specialization plan =
          function_.compile(with_updates(inputs, replace(outputs, operands, inputs),
                                         is_last ? function_.options.updates : Updates()));
      plan.is_stage = true;
      return plan;
    };
    const std::string key = signature(operands, order, outputs) + (is_last ? "." : "");
    return {.plan = function_.plans.get(key, compile).first,
            .operands = lookup(known_, operands),
            .is_last = is_last};
  }

  Tensor evaluate(const Expr& x, const Exprs& live) {
    const bool has_run = asked_++ < done_.size();
    if (const std::size_t* slot = known_.find(&x.node())) {
      if (!has_run) execute({nullptr, {*slot}});
      return done_[asked_ - 1].answer;
    }
    const Exprs outputs = outputs_for(x, live);
    Stage stage = has_run ? Stage() : stage_for(outputs, false);

    NodeMap<std::size_t> known(live.size() + outputs.size());
    Exprs kept;
    const auto keep = [&](const Expr& y, std::size_t slot) {
      if (known.emplace(&y.node(), slot).second) kept.push_back(y);
    };
    for (const Expr& y : outputs) keep(y, next_slot_++);
    for (const Exprs* list : {&target_->graph.inputs, &live}) {
      for (const Expr& y : *list) {
        if (const std::size_t* slot = known_.find(&y.node())) keep(y, *slot);
      }
    }
    for (const Expr& y : kept_) {
      if (!known.contains(&y.node())) stage.expired.push_back(known_.at(&y.node()));
    }
    known_ = std::move(known);
    kept_ = std::move(kept);
    if (!has_run) execute(std::move(stage));
    return done_[asked_ - 1].answer;
  }

  Function::Impl& function_;
  const PlanPtr& target_;
  Function::Impl::Visit visit_;

  std::vector<Stage> done_;
  std::vector<Tensor> slots_;
  std::vector<Tensor> results_;
  std::vector<std::pair<Parameter, Tensor>> updates_;

  // The builder's side, which catches up with the stages that were repeated.
  std::size_t asked_ = 0;
  std::size_t next_slot_ = 0;
  /// The slot of each computed value that is still needed, and the nodes behind its keys.
  NodeMap<std::size_t> known_;
  Exprs kept_;
};

}  // namespace

std::vector<Tensor> Function::Impl::run_stages(const Call& call) {
  std::unique_lock lock(update_mutex, std::defer_lock);
  if (stages_update) lock.lock();
  StagedCall staged(*this, call, nullptr);
  staged.run();
  if (lock || !staged.has_updates()) return staged.finish();
  // Only now is it known that calls must take turns, and this one may have read too early.
  stages_update = true;
  return run_stages(call);
}

void Function::Impl::for_each_plan(const Arguments& arguments, const Visit& visit) {
  const FloatMode mode;
  const Call call = prepare(arguments);
  if (call.target->rest) {
    StagedCall(*this, call, visit).run();
  } else {
    const Snapshot snapshot;
    visit(*call.target, call.arguments());
  }
}

void Specialization::add_graphs(std::vector<Graph>& graphs) const {
  graphs.push_back(graph);
  const auto stages = *history->lock();
  if (!stages) return;
  for (const Stage& stage : *stages) {
    if (const PlanPtr plan = stage.cached ? stage.cached->lock() : nullptr)
      graphs.push_back(plan->graph);
  }
}

Function staged_function(Exprs inputs, StagedBuilder builder, FunctionOptions options) {
  return Function(std::make_shared<Function::Impl>(std::move(inputs), Exprs{}, std::move(options),
                                                   std::move(builder)));
}

}  // namespace faltung
