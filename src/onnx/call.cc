#include "onnx/call.h"

#include <algorithm>

#include "functions/random.h"
#include "graph/element_types.h"
#include "onnx/constants.h"
#include "onnx/interpreter.h"
#include "onnx/limits.h"
#include "onnx/operators.h"

namespace faltung::onnx {
namespace {

/// Whether the operator only passes values on, or its result depends on their having 16 bits.
bool sees_16_bits(std::string_view op) {
  constexpr std::array kOperators = {
      "Identity", "If",      "Loop",      "Scan",    "Cast",
      "CastLike", "BitCast", "Bernoulli", "EyeLike", "MelWeightMatrix"};
  return contains(kOperators, op) || op.starts_with("Random") || op.starts_with("Optional") ||
         op.ends_with("uantizeLinear") || op.starts_with("QLinear") ||
         op.find("Sequence") != std::string_view::npos;
}

}  // namespace

Call::Call(const Node& node, Interpreter& interpreter) : node_(node), interpreter_(interpreter) {
  std::set<DType> floats;
  for (const std::string& name : node.inputs) {
    const auto& x =
        inputs_.emplace_back(name.empty() ? std::optional<Value>() : interpreter.at(name));
    if (x && x->sequence() == nullptr && is_float(x->dtype())) floats.insert(x->dtype());
  }
  if (floats.size() == 1 && !is_computed(*floats.begin()) && !sees_16_bits(node.op))
    widened_ = *floats.begin();
  for (std::size_t i = 0; widened_ && i < inputs_.size(); ++i) {
    const bool is_updated = training() && operator_of(node).role(i) == Role::running;
    if (has(i) && !is_updated) inputs_[i] = inputs_[i]->widened();
  }
}

bool Call::training() const { return interpreter_.purpose_ == Interpreter::Purpose::training; }

Random Call::random() const {
  // A stage that is built again is then the same graph, and need not be compiled again.
  return interpreter_.purpose_ == Interpreter::Purpose::call
             ? from_stream(interpreter_.random_, interpreter_.draws_++)
             : interpreter_.random_;
}

std::size_t Call::output_count() const {
  return node_.outputs.size() - std::ranges::count(node_.outputs, "");
}

const Value& Call::any(std::size_t i) {
  if (!has(i)) fail<ModelError>("input {} is missing", i);
  inputs_read_.insert(i);
  return *inputs_[i];
}

const Value& Call::value(std::size_t i) {
  if (any(i).sequence() != nullptr) fail<ModelError>("input {} is a sequence, not a tensor", i);
  return any(i);
}

Shape Call::sizes(std::size_t i) {
  if (const HostArray* array = value(i).host()) return array->elements;
  const Expr x = (*this)[i];
  if (is_float(x.dtype())) fail<ModelError>("input {} is {}, not integers", i, x);
  if (const Size count = element_count(x.shape());
      count.known() && count.value() > kMostIterations) {
    fail<ShapeError>("input {} is {}, which is too long for a list of sizes", i, x);
  }
  if (std::optional<Shape> sizes = size_values(x)) return *std::move(sizes);
  const Tensor wide = evaluate(x).astype(DType::int64);
  return {wide.values<Int>().begin(), wide.values<Int>().end()};
}

Tensor Call::evaluate(const Expr& x) { return interpreter_.evaluate(x); }

bool Call::can_evaluate(const Expr& x) const {
  return interpreter_.purpose_ == Interpreter::Purpose::call || constant_value(x);
}

std::optional<std::vector<Value>> Call::attempt(const std::function<std::vector<Value>()>& build) {
  const Values values = interpreter_.values_;
  const std::size_t held = interpreter_.held_.size();
  const Evaluate evaluate = std::exchange(interpreter_.evaluate_, {});
  std::optional<std::vector<Value>> results;
  try {
    results = build();
  } catch (const ShapeError&) {
    interpreter_.values_ = values;
    interpreter_.held_.resize(held);
  }
  interpreter_.evaluate_ = evaluate;
  return results;
}

std::optional<Shape> Call::sizes_for_loops() const {
  if (interpreter_.purpose_ == Interpreter::Purpose::analysis) return {};
  return interpreter_.input_sizes_;
}

std::vector<Value> Call::delegate_all(const std::string& op, Int opset,
                                      const std::vector<Expr>& inputs) {
  Node other{op, "", node_.name, {}, node_.outputs, {}, opset};
  for (const auto& [name, attribute] : node_.attributes) {
    if (attributes_read_.insert(name).second) other.attributes[name] = attribute;
  }
  std::vector<std::optional<Value>> values;
  for (const Expr& x : inputs) {
    other.inputs.push_back(x ? text("input {}", values.size()) : "");
    values.push_back(x ? std::optional(Value(x)) : std::nullopt);
  }
  Call call(other, interpreter_, std::move(values));
  return call.finish(operator_of(other).convert(call).values);
}

void Call::unroll(Int steps) { interpreter_.count_nodes(steps); }
Int Call::unrolled() const { return interpreter_.nodes_run_; }

std::vector<Value> Call::run(const Graph& subgraph, const std::vector<Value>& inputs) {
  return interpreter_.run(subgraph, inputs);
}

std::optional<Shape> Call::moved_to_input(const std::string& name, Int since, std::size_t i) {
  if (opset() >= since && has(i)) return sizes(i);
  const std::optional<Extents> given = find<Extents>(name);
  return given ? std::optional(to_shape(*given)) : std::nullopt;
}

bool Call::flag(const std::string& name, bool otherwise) {
  const Int given = integer(name, otherwise ? 1 : 0);
  if (given != 0 && given != 1) fail<ModelError>("{} is {}, but must be 0 or 1", name, given);
  return given == 1;
}

std::string Call::choice(const std::string& name, const std::vector<std::string>& choices) {
  std::string given = find<std::string>(name).value_or(choices.front());
  if (std::ranges::find(choices, given) == choices.end()) {
    fail<ModelError>("{} \"{}\" is not one of: {}", name, given, join(choices, ", "));
  }
  return given;
}

std::vector<Value> Call::finish(std::vector<Value> results) const {
  for (const auto& [name, attribute] : node_.attributes) {
    // ONNX keeps names with two underscores for tools' own notes. The other is a hint about memory.
    if (!attributes_read_.contains(name) && !name.starts_with("__") && name != "consumed_inputs") {
      fail<ModelError>("the attribute \"{}\" is not supported at opset {}", name, opset());
    }
  }
  for (std::size_t i = 0; i < input_count(); ++i) {
    if (has(i) && !inputs_read_.contains(i)) {
      fail<ModelError>("input {} (\"{}\") is not supported at opset {}", i, node_.inputs[i],
                       opset());
    }
  }
  for (std::size_t i = 0; widened_ && i < results.size(); ++i) {
    const bool is_stashed = i > 0 && i < 3 && node_.op.ends_with("LayerNormalization") &&
                            !node_.op.starts_with("Embed");
    if (results[i].dtype() == DType::float32 && !is_stashed) {
      results[i] = Value::unrounded(results[i].expr(), *widened_);
    }
  }
  // Only operators that move values take a NarrowType, besides those that convert it.
  if (has(0) && inputs_[0]->narrow() != nullptr && !sees_16_bits(node_.op) &&
      node_.domain.empty()) {
    for (Value& y : results) {
      if (y.dtype() == inputs_[0]->dtype()) y = y.as_narrow(inputs_[0]->narrow());
    }
  }
  return results;
}

const Attribute* Call::read(const std::string& name) {
  const auto found = node_.attributes.find(name);
  if (found == node_.attributes.end()) return nullptr;
  attributes_read_.insert(name);
  return &found->second;
}

int to_axis(Int axis, int ndim) {
  if (axis < -ndim || axis >= ndim) {
    fail<ShapeError>("axis {} is out of range for {} axes", axis, ndim);
  }
  return static_cast<int>(axis < 0 ? axis + ndim : axis);
}

Axes to_axes(const Shape& axes, int ndim) {
  Axes result;
  for (const Size& given : axes) {
    const int axis = to_axis(given.value(), ndim);
    if (std::ranges::count(result, axis) != 0) fail<ShapeError>("axis {} is repeated", axis);
    result.push_back(axis);
  }
  return result;
}

}  // namespace faltung::onnx
