// From a fused step that makes a NaN or an Inf to the operation that the user wrote.
#include <cmath>

#include "passes/passes.h"
#include "runtime/reference.h"
#include "runtime/verify/checks.h"

namespace faltung {
namespace {

struct NonFinite {
  bool nan = false, inf = false;

  void add(const Tensor& value) {
    if (value.dtype() != DType::float64) return;
    for (const double each : value.values<double>()) {
      nan |= std::isnan(each);
      inf |= std::isinf(each);
    }
  }
};

struct Origin {
  std::string operation, node;
};

/// The primitives that make a NaN or an Inf which none of their operands has, in order. Each value
/// is rounded to its node's type, so that it overflows where a kernel's would.
std::vector<Origin> find_origins(const Exprs& outputs, const Exprs& inputs, Values values) {
  std::vector<Origin> origins;
  NodeMap<NonFinite> seen;
  for (std::size_t i = 0; i < inputs.size(); ++i) seen[&inputs[i].node()].add(values[i]);
  const Exprs primitives = expand_composites(outputs, [](const Node& /*node*/) { return false; });
  evaluate(primitives, inputs, values, [&](const Expr& x, Tensor& value) {
    if (is_float(x.dtype())) value = value.astype(x.dtype()).astype(DType::float64);
    NonFinite given, own;
    for (const Expr& in : x.node().inputs) {
      given.nan |= seen[&in.node()].nan;
      given.inf |= seen[&in.node()].inf;
    }
    own.add(value);
    seen[&x.node()] = own;
    if (!x.node().inputs.empty() && ((own.nan && !given.nan) || (own.inf && !given.inf)))
      origins.push_back({x.node().op->name(), x.name()});
  });
  return origins;
}

}  // namespace

void name_origin(const Subject& subject, const Expr& step, Values operands, Finding& finding) {
  const Exprs in = stand_ins(step.node());
  const std::vector<Origin> inside = find_origins({make_node(step.node().op, in)}, in, operands);
  if (inside.empty()) return;
  finding.operation = inside[0].operation;
  // A fused step keeps only one name, so the others are looked for in the graph as it was built.
  const std::vector<Origin> written =
      find_origins(subject.graph.outputs, subject.graph.inputs, widened(subject.arguments));
  const auto same = std::ranges::find(written, finding.operation, &Origin::operation);
  const std::string node = same != written.end() ? same->node : "";
  if (finding.operation != finding.name)
    finding.message += text("; it comes from {}{}", finding.operation, in_node(node));
  if (!node.empty()) finding.node = node;
}

}  // namespace faltung
