#include "runtime/traced_graph.h"

#include "passes/fused.h"

namespace faltung {

TracedGraph::TracedGraph(const Exprs& declared, const Exprs& bound, const Compile& compile) {
  const SizeTrace::Recording recording(trace_);
  for (std::size_t i = 0; i < bound.size(); ++i) {
    Shape shape = bound[i].shape();
    for (int axis = 0; axis < bound[i].ndim(); ++axis) {
      if (!declared[i].shape(axis).known()) shape[axis] = trace_.input(shape[axis].value());
    }
    inputs_.push_back(input(bound[i].name(), shape, bound[i].dtype()));
  }
  graphs_ = compile(inputs_);
  if (!graphs_) return;
  graphs_->rewrites.summarize();
  find_dependents();
}

void TracedGraph::find_dependents() {
  // A Derived leaf hides its source, which must come before it.
  Exprs roots = graphs_->original.outputs;
  for (const Expr& x : topological_order(graphs_->optimized.outputs)) {
    if (const auto* derived = as<Derived>(x)) roots.push_back(derived->source);
  }
  roots.insert(roots.end(), graphs_->optimized.outputs.begin(), graphs_->optimized.outputs.end());
  NodeSet found;
  for (const Expr& x : inputs_) found.insert(&x.node());
  const auto depends = [&](const Expr& x) { return found.contains(&x.node()); };
  for (const Expr& x : topological_order(roots)) {
    const auto* derived = as<Derived>(x);
    const bool holds_size = x.node().op->holds_variable_size();
    if (derived != nullptr ? depends(derived->source)
                           : holds_size || std::ranges::any_of(x.node().inputs, depends)) {
      found.insert(&x.node());
      dependents_.emplace_back(x, holds_size);
    }
  }
}

std::optional<HalfCompiled> TracedGraph::on(const Exprs& bound) const {
  if (!graphs_ || bound.size() != inputs_.size()) return {};
  Extents sizes;
  NodeMap<Expr> rebuilt(dependents_.size() + bound.size());
  for (std::size_t i = 0; i < bound.size(); ++i) {
    if (bound[i].name() != inputs_[i].name() || bound[i].ndim() != inputs_[i].ndim()) return {};
    for (int axis = 0; axis < bound[i].ndim(); ++axis) {
      const Size& size = inputs_[i].shape(axis);
      if (trace_.holds(size)) sizes.push_back(bound[i].shape(axis).value());
      if (!trace_.holds(size) && size != bound[i].shape(axis)) return {};
    }
    rebuilt[&inputs_[i].node()] = bound[i];
  }
  const std::optional<Extents> values = trace_.replay(sizes);
  if (!values) return {};

  const std::function resize = [&](const Size& size) { return trace_.in_replay(size, *values); };
  const auto update = [&](Exprs& exprs) {
    for (Expr& x : exprs) {
      if (const Expr* other = rebuilt.find(&x.node())) x = *other;
    }
  };
  for (const auto& [x, holds_size] : dependents_) {
    const Node& node = x.node();
    OpPtr op = holds_size ? node.op->with_sizes(resize) : node.op;
    if (const auto* derived = as<Derived>(x))
      op = make_op(Derived{rebuilt.at(&derived->source.node())});
    Exprs operands = node.inputs;
    update(operands);
    // The guards hold, so the type rule would find the same.
    Type type = node.type;
    std::ranges::transform(type.shape, type.shape.begin(), resize);
    rebuilt[&node] = Expr(
        std::make_shared<Node>(std::move(op), std::move(operands), std::move(type), node.name));
  }
  HalfCompiled result = *graphs_;
  for (Graph* graph : {&result.original, &result.optimized}) {
    graph->inputs = bound;
    update(graph->outputs);
  }
  return result;
}

}  // namespace faltung
