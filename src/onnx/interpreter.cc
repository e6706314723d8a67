#include "onnx/interpreter.h"

#include <algorithm>

#include "onnx/operators.h"

namespace faltung::onnx {
namespace {

void run(const Node& node, const Names& needed, const Random& random, bool training,
         Values& values) {
  const NameScope scope(node.name);
  try {
    Call call(node, values, random, training);
    const std::vector<Value> results = operator_of(node).convert(call).values;
    call.finish();
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const std::string& name = node.outputs[i];
      if (!needed.contains(name)) continue;
      if (i >= results.size()) fail<ModelError>("output {} (\"{}\") is not supported", i, name);
      values.emplace(name, results[i]);
    }
  } catch (Error& error) {
    const std::string place = text(", in node \"{}\"", node.name);
    error.add_context(node.op + ": ", std::string_view(error.what()).ends_with(place) ? "" : place);
    throw;
  }
}

}  // namespace

std::vector<Expr> interpret(const std::vector<Node>& nodes, const Weights& weights,
                            const Values& inputs, const std::vector<std::string>& wanted,
                            const Random& random, bool training) {
  Values values = inputs;
  for (const auto& [name, origin] : weights.origins) {
    if (inputs.contains(origin)) values.emplace(name, inputs.at(origin));
  }
  values.insert(weights.values.begin(), weights.values.end());

  const Names needed = needed_values(nodes, {wanted.begin(), wanted.end()});
  const auto is_needed = [&](const std::string& name) { return needed.contains(name); };
  for (const Node& node : nodes) {
    if (std::ranges::any_of(node.outputs, is_needed)) run(node, needed, random, training, values);
  }

  std::vector<Expr> results;
  for (const std::string& name : wanted) {
    if (!values.contains(name)) fail("the model has no value named \"{}\"", name);
    const NameScope scope(name);
    results.push_back(values.at(name).expr());
  }
  return results;
}

}  // namespace faltung::onnx
