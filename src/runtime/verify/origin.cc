// From a fused step that makes a NaN or an Inf to the operation that the user wrote.
#include <cmath>

#include "ops/map.h"
#include "passes/passes.h"
#include "runtime/reference.h"
#include "runtime/verify/checks.h"
#include "runtime/verify/error_bound.h"

namespace faltung {
namespace {

/// The primitives' values. Each is rounded to its node's type, so that it overflows where a
/// kernel's would.
void evaluate_rounded(const Exprs& outputs, const Exprs& inputs, Values values,
                      const Visitor& visit) {
  evaluate(outputs, inputs, values, [&](const Expr& x, Tensor& value) {
    if (is_float(x.dtype())) value = value.astype(x.dtype()).astype(DType::float64);
    visit(x, value);
  });
}

Exprs in_primitives(const Exprs& outputs) {
  return expand_composites(outputs, [](const Node& /*node*/) { return false; });
}

bool is_non_finite(double value) { return !std::isfinite(value); }

Int count_non_finite(const Tensor& value) {
  return value.dtype() == DType::float64
             ? std::ranges::count_if(value.values<double>(), is_non_finite)
             : 0;
}

/// Follows an element back for as long as a computed operand has passed it on.
Expr trace_back(Expr x, Int at, const NodeMap<Tensor>& values) {
  for (bool goes_on = true; std::exchange(goes_on, false);) {
    Exprs operands = x.node().inputs;
    if (as<Where>(x))
      operands = {operands[values.at(&operands[0].node()).values<Int>()[at] != 0 ? 1 : 2]};
    for (const Expr& in : operands) {
      if (!is_float(in.dtype()) || in.node().inputs.empty()) continue;
      const auto all = values.at(&in.node()).values<double>();
      // Past any other operation, the first such element stands for the one that was read.
      const auto read = is_elementwise(x) ? all.subspan(at, 1) : all;
      const auto found = std::ranges::find_if(read, is_non_finite);
      if (found == read.end()) continue;
      at = &*found - all.data();
      x = in;
      goes_on = true;
      break;
    }
  }
  return x;
}

}  // namespace

void name_origin(const Subject& subject, const Expr& step, Values operands, Int at,
                 Finding& finding) {
  const Exprs in = stand_ins(step.node());
  const Expr result = in_primitives({make_node(step.node().op, in)})[0];
  NodeMap<Tensor> values;
  for (std::size_t i = 0; i < in.size(); ++i) values[&in[i].node()] = operands[i];
  evaluate_rounded({result}, in, operands,
                   [&](const Expr& x, const Tensor& value) { values[&x.node()] = value; });
  // Otherwise the kernel's own method has made it, as Winograd's transforms can.
  if (!is_non_finite(values.at(&result.node()).values<double>()[at])) return;
  const Expr origin = trace_back(result, at, values);
  if (!is_elementwise(origin) && is_exact(origin)) return;
  finding.operation = origin.node().op->name();

  // A fused step keeps only one name. So the node is looked for in the graph as it was built, by
  // its operation and by how many of its elements are not finite.
  const Int spoiled = count_non_finite(values.at(&origin.node()));
  std::optional<std::string> node;
  evaluate_rounded(in_primitives(subject.graph.outputs), subject.graph.inputs,
                   widened(subject.arguments), [&](const Expr& x, const Tensor& value) {
                     if (!node && x.node().op->name() == finding.operation &&
                         count(x) == count(origin) && count_non_finite(value) == spoiled)
                       node = x.name();
                   });
  if (finding.operation != finding.name)
    finding.message += text("; it comes from {}{}", finding.operation, in_node(node.value_or("")));
  if (!node.value_or("").empty()) finding.node = node.value_or("");
}

}  // namespace faltung
