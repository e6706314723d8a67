#pragma once

#include <faltung/function.h>

#include "runtime/plan.h"
#include "runtime/plan_cache.h"
#include "runtime/traced_graph.h"

namespace faltung {

struct Function::Impl {
  /// A call that is ready to run.
  struct Call {
    PlanPtr target;
    /// The arguments in the inputs' types and without gaps, unless they came that way.
    std::optional<Arguments> converted;
    const Arguments& given;

    const Arguments& arguments() const { return converted ? *converted : given; }
    const Executable& executable() const { return *target->executable; }
  };
  using Visit = std::function<void(const Specialization& plan, const Arguments& operands)>;

  Exprs inputs;
  bool per_shape;
  StagedBuilder builder;
  FunctionOptions options;
  /// Null for the reference.
  DevicePtr device;
  std::shared_ptr<ArenaPool> arenas = std::make_shared<ArenaPool>();
  std::shared_ptr<WeightLists> weight_lists = std::make_shared<WeightLists>();

  PlanCache plans;
  /// The most recently used first.
  mutable Cache<std::vector<std::shared_ptr<const TracedGraph>>> traced_graphs;
  /// Held through a call that has updates, so that none is lost.
  Mutex update_mutex;
  /// Whether a call in stages is known to have some.
  std::atomic<bool> stages_update = !options.updates.empty();

  /// With a builder, that makes the outputs instead.
  Impl(Exprs inputs, const Exprs& outputs, FunctionOptions options, StagedBuilder builder = {});
  Call prepare(const Arguments& arguments);
  Specialization compile(Graph graph) const;
  /// Makes room for the plans of a call that had to compile.
  void trim(std::span<const PlanPtr> in_use);
  /// Moves a call's results to where the caller wants them.
  void deliver(std::span<Tensor> results) const;

  /// Makes a call whose graph depends on data.
  std::vector<Tensor> run_stages(const Call& call);
  /// Shows each plan of a call with its operands. If there are several, it has to run them.
  void for_each_plan(const Arguments& arguments, const Visit& visit);

 private:
  Specialization finish(HalfCompiled graphs) const;
  Specialization build(const Exprs& declared, const Exprs& bound, const Bindings& sizes) const;
  /// The same for a pure builder, which is called only if no earlier graph serves.
  Specialization build_traced(const Exprs& declared, const Exprs& bound) const;
  Specialization specialize(const Arguments& arguments,
                            const std::vector<std::size_t>& optional_given) const;
};

/// An Error if there cannot be so many.
void check_threads(std::optional<int> threads);

/// The graph with the updates, and those that its own nodes ask for, as further outputs.
Graph with_updates(Exprs inputs, Exprs outputs, const Updates& updates);

}  // namespace faltung
