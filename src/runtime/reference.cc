#include "runtime/reference.h"

#include <chrono>

#include "graph/device_memory.h"
#include "graph/walk.h"
#include "ops/interrupt.h"

namespace faltung {
namespace {

class Reference final : public Executable {
 public:
  explicit Reference(Graph graph) : graph_(std::move(graph)) {}

  std::vector<Tensor> run(std::span<const Tensor> arguments,
                          std::vector<double>* seconds) const override {
    using Clock = std::chrono::steady_clock;
    auto start = Clock::now();
    const auto time_step = [&](const Expr& x, Tensor& /*value*/) {
      const std::chrono::duration<double> elapsed = Clock::now() - start;
      if (seconds != nullptr && is_step(x)) seconds->push_back(elapsed.count());
      start = Clock::now();
    };
    std::vector<Tensor> results =
        evaluate(graph_.outputs, graph_.inputs, widened(arguments), time_step);
    for (std::size_t i = 0; i < results.size(); ++i) {
      results[i] = results[i].astype(graph_.outputs[i].dtype()).copy();
    }
    return results;
  }

  std::vector<Step> steps() const override {
    std::vector<Step> steps;
    for (const Expr& x : topological_order(graph_.outputs)) {
      if (is_step(x)) steps.push_back(describe_step(x.node(), "reference"));
    }
    return steps;
  }

  std::map<std::string, int> rewrites() const override { return {}; }
  // It has no arena: each value is allocated when it is computed, and freed after its last use.
  Memory memory() const override { return {0, 0}; }

 private:
  static bool is_step(const Expr& x) { return !x.node().inputs.empty(); }

  Graph graph_;
};

}  // namespace

Exprs stand_ins(const Node& node) {
  Exprs result;
  for (const Expr& in : node.inputs) result.push_back(input("", in.shape(), in.dtype()));
  return result;
}

Tensor evaluate_node(const Expr& x, Values operands) {
  const Node& node = x.node();
  const Exprs in = stand_ins(node);
  if (const Expr expansion = node.op->expand(in)) return evaluate({expansion}, in, operands)[0];
  Tensor out = Tensor::zeros(wide_type(x.dtype()), extents(x));
  try {
    node.op->evaluate(node, operands, out);
  } catch (Error& error) {
    error.add_context(node.op->name() + ": ", in_node(node.name));
    throw;
  }
  return out;
}

std::vector<Tensor> evaluate(const Exprs& outputs, const Exprs& inputs, Values values,
                             const Visitor& visit) {
  NodeMap<Tensor> known;
  for (std::size_t i = 0; i < inputs.size(); ++i) known[&inputs[i].node()] = values[i];
  const Exprs order =
      topological_order(outputs, [&](const Expr& x) { return known.contains(&x.node()); });
  NodeMap<int> uses = count_uses(order, outputs);
  for (const Expr& x : order) {
    check_interrupt();
    known[&x.node()] = evaluate_node(x, lookup(known, x.node().inputs));
    for (const Expr& in : x.node().inputs) {
      if (--uses[&in.node()] == 0) known[&in.node()] = {};
    }
    if (visit) visit(x, known[&x.node()]);
  }
  return lookup(known, outputs);
}

std::vector<Tensor> widened(std::span<const Tensor> tensors) {
  std::vector<Tensor> result;
  for (const Tensor& tensor : tensors)
    result.push_back(on_host(tensor).astype(wide_type(tensor.dtype())));
  return result;
}

std::shared_ptr<const Executable> compile_reference(Graph graph) {
  return std::make_shared<Reference>(std::move(graph));
}

}  // namespace faltung
