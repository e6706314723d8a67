#include "onnx/interpreter.h"

#include <algorithm>

#include "onnx/constants.h"
#include "onnx/limits.h"
#include "onnx/operators.h"
#include "ops/interrupt.h"

namespace faltung::onnx {

Interpreter::Interpreter(const std::vector<Node>& nodes, const Weights& weights, Values inputs,
                         std::vector<std::string> wanted, Random random, Purpose purpose)
    : weights_(weights),
      wanted_(std::move(wanted)),
      random_(std::move(random)),
      purpose_(purpose),
      program_(std::make_shared<Program>(program_for(nodes, {wanted_.begin(), wanted_.end()}))),
      values_(std::move(inputs)) {
  std::vector<Expr> given;
  for (const auto& [name, value] : values_) value.add_expressions(given);
  for (const Expr& x : given)
    input_sizes_.insert(input_sizes_.end(), x.shape().begin(), x.shape().end());
  for (const auto& [name, origin] : weights.origins) {
    if (values_.contains(origin)) values_.emplace(name, values_.at(origin));
  }
}

Interpreter::Program Interpreter::program_for(const std::vector<Node>& nodes, const Names& wanted) {
  Names own;
  for (const Node& node : nodes) own.insert(node.outputs.begin(), node.outputs.end());
  Names needed = wanted;
  const auto is_needed = [&](const std::string& name) {
    return !name.empty() && needed.contains(name);
  };
  Program program;
  for (std::size_t i = nodes.size(); i-- > 0;) {
    const Node& node = nodes[i];
    if (std::ranges::none_of(node.outputs, is_needed)) continue;
    std::vector<std::string> expired;
    std::ranges::remove_copy_if(node.outputs, std::back_inserter(expired), is_needed);
    for (const std::string& name : node.reads()) {
      if (needed.insert(name).second && own.contains(name)) expired.push_back(name);
    }
    std::ranges::sort(expired);
    program.push_back({&node, std::move(expired)});
  }
  std::ranges::reverse(program);
  return program;
}

const Value& Interpreter::at(const std::string& name) const {
  for (const Values* values : {&values_, &weights_.values}) {
    if (const auto found = values->find(name); found != values->end()) return found->second;
  }
  fail("the model has no value named \"{}\"", name);
}

void Interpreter::count_nodes(Int count) {
  nodes_run_ += count;
  if (nodes_run_ <= kMostNodes) return;
  fail<ModelError>("the loops unroll to more than {} nodes", kMostNodes);
}

void Interpreter::run(const Instruction& instruction) {
  poll_interrupt();
  const Node& node = *instruction.node;
  const NameScope scope(node.name);
  try {
    // A node with very many inputs or outputs is as much work as several.
    count_nodes(1 + static_cast<Int>(node.inputs.size() + node.outputs.size()) / 16);
    Call call(node, *this);
    held_.push_back(&call.held());
    const std::vector<Value> results = call.finish(operator_of(node).convert(call).values);
    held_.pop_back();
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const std::string& name = node.outputs[i];
      if (name.empty() || std::ranges::binary_search(instruction.expired, name)) continue;
      if (i >= results.size()) fail<ModelError>("output {} (\"{}\") is not supported", i, name);
      if (results[i].sequence() == nullptr) check_limits(results[i].shape());
      values_.insert_or_assign(name, results[i]);
    }
  } catch (Error& error) {
    const std::string place = text(", in node \"{}\"", node.name);
    error.add_context(node.op + ": ", std::string_view(error.what()).ends_with(place) ? "" : place);
    throw;
  }
  for (const std::string& name : instruction.expired) values_.erase(name);
}

std::vector<Value> Interpreter::run(const Graph& subgraph, const std::vector<Value>& inputs) {
  if (inputs.size() != subgraph.inputs.size()) {
    fail<ModelError>("its subgraph takes {} inputs, not {}", subgraph.inputs.size(), inputs.size());
  }
  if (!subprograms_.contains(&subgraph)) {
    Names wanted;
    for (const Declaration& output : subgraph.outputs) wanted.insert(output.name);
    subprograms_[&subgraph] = program_for(subgraph.nodes, wanted);
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    values_.insert_or_assign(subgraph.inputs[i].name, inputs[i]);
  }
  for (const Instruction& instruction : subprograms_.at(&subgraph)) run(instruction);
  std::vector<Value> results;
  for (const Declaration& output : subgraph.outputs) {
    results.push_back(at(output.name));
    values_.erase(output.name);
  }
  for (const Declaration& input : subgraph.inputs) values_.erase(input.name);
  return results;
}

Tensor Interpreter::evaluate(const Expr& x) const {
  if (Tensor value = constant_value(x)) return value;
  if (!evaluate_) {
    fail<Undecided>(
        "it needs a value ({}) that depends on data or on an unknown size, so the graph exists "
        "only at a call; use the model's compile()",
        x);
  }
  std::vector<Expr> live;
  for (const auto& [name, value] : values_) value.add_expressions(live);
  for (const std::vector<Value>* values : held_) {
    for (const Value& value : *values) value.add_expressions(live);
  }
  return evaluate_(x, live);
}

std::vector<Value> Interpreter::finish(const Evaluate& evaluate) {
  evaluate_ = evaluate;
  held_.clear();
  for (; next_ < program_->size(); ++next_) run((*program_)[next_]);
  std::vector<Value> results;
  for (const std::string& name : wanted_) results.push_back(at(name));
  return results;
}

}  // namespace faltung::onnx
