#include "onnx/weights.h"

#include <algorithm>

#include "onnx/operators.h"
#include "ops/leaves.h"

namespace faltung::onnx {
namespace {

struct Stored {
  StoredTensor read;
  std::string origin;
  bool is_initializer;
};
using Store = std::map<std::string, Stored>;

StoredTensor constant_of(const Node& node) {
  if (node.attributes.size() != 1 || !node.inputs.empty()) {
    fail<ModelError>("Constant: it takes one attribute and no input, in node \"{}\"", node.name);
  }
  if (const auto* stored = std::get_if<StoredTensor>(&node.attributes.begin()->second))
    return *stored;
  return {[attribute = std::make_shared<const Attributes::value_type>(*node.attributes.begin())] {
    const auto& [name, value] = *attribute;
    if (const auto* one = std::get_if<Int>(&value)) return Tensor::from<Int>({*one}, {});
    if (const auto* one = std::get_if<double>(&value)) {
      return Tensor::from<double>({*one}, {}).astype(DType::float32);
    }
    if (const auto* list = std::get_if<Extents>(&value)) {
      return Tensor::from(*list, {std::ssize(*list)});
    }
    if (const auto* list = std::get_if<std::vector<float>>(&value)) {
      return Tensor::from(*list, {std::ssize(*list)});
    }
    fail<ModelError>("a Constant with \"{}\" is not supported", name);
  }};
}

Store take_stored(Graph& graph) {
  Store store;
  for (auto& [name, read] : std::exchange(graph.initializers, {})) {
    store[name] = {std::move(read), name, true};
  }
  for (Node& node : std::exchange(graph.nodes, {})) {
    const bool is_copy = node.op == "Identity" && node.attributes.empty() &&
                         node.inputs.size() == 1 && store.contains(node.inputs[0]);
    if (node.outputs.size() == 1 && node.op == "Constant") {
      store[node.outputs[0]] = {constant_of(node), node.outputs[0], false};
    } else if (node.outputs.size() == 1 && is_copy) {
      // Exporters store equal tensors once, and write the others as an Identity of that one.
      store[node.outputs[0]] = store.at(node.inputs[0]);
    } else {
      graph.nodes.push_back(std::move(node));
    }
  }
  return store;
}

bool any_in(const std::vector<std::string>& names, const Names& set) {
  return std::ranges::any_of(names, [&](const std::string& name) { return set.contains(name); });
}

/// The values that depend on the inputs' elements, rather than on sizes and stored tensors alone.
Names activations(const Graph& graph, const Store& store) {
  Names result;
  for (const Declaration& input : graph.inputs) {
    if (!store.contains(input.name)) result.insert(input.name);
  }
  const std::vector<const Node*> nodes = all_nodes(graph.nodes);
  for (const Node* node : nodes) {
    for (const Graph* inner : node->subgraphs()) {
      for (const Declaration& input : inner->inputs) result.insert(input.name);
    }
  }
  for (const Node* node : nodes) {
    if (node->op == "Shape" || node->op == "Size" || !any_in(node->reads(), result)) continue;
    result.insert(node->outputs.begin(), node->outputs.end());
    result.erase("");
  }
  return result;
}

/// The values that reach an activation in each trainable Role.
struct Uses {
  Names weights;
  Names operands;
  /// Those that are weights or biases once nodes off the activations' path have prepared them.
  Names prepared;
};

/// Whether the node adds input i to the result of a layer.
bool adds_bias(const Node& node, std::size_t i, const Names& layer_results) {
  return node.op == "Add" && node.inputs.size() == 2 && layer_results.contains(node.inputs[1 - i]);
}

Uses find_uses(const Graph& graph, const Store& store) {
  const Names active = activations(graph, store);
  Uses uses;
  const std::vector<const Node*> nodes = all_nodes(graph.nodes);
  Names layer_results;
  for (const Node* node : nodes) {
    if (node->inputs.size() == 2 && operator_of(*node).role(1) == Role::weight &&
        !active.contains(node->inputs[1]))
      layer_results.insert(node->outputs.begin(), node->outputs.end());
  }
  for (std::size_t n = nodes.size(); n-- > 0;) {
    const Node& node = *nodes[n];
    // A node off the activations' path counts if it prepares a weight, as a Transpose may.
    const bool counts = any_in(node.outputs, active) || any_in(node.outputs, uses.weights) ||
                        any_in(node.outputs, uses.operands);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const Role role = operator_of(node).role(i);
      if (role == Role::weight) uses.weights.insert(node.inputs[i]);
      if (role == Role::operand && counts) uses.operands.insert(node.inputs[i]);
      if (!active.contains(node.inputs[i]) &&
          (role == Role::weight || adds_bias(node, i, layer_results) ||
           (role == Role::operand && i == 0 && any_in(node.outputs, uses.prepared))))
        uses.prepared.insert(node.inputs[i]);
    }
  }
  return uses;
}

/// Gives a copy to each use that must not move with the others: training a norm's scale must not
/// change a bound or a running variance that the exporter found equal to it. Returns the running
/// statistics, each of which then has one reader.
Names untie(Graph& graph, const Uses& uses, Store& store) {
  Names taken = defined_names(graph.nodes);
  std::map<std::string, int> readers;
  for (const auto& [name, stored] : store) taken.insert(name);
  for (const Declaration& input : graph.inputs) taken.insert(input.name);
  for (const Node* node : all_nodes(graph.nodes)) {
    for (const std::string& name : node->inputs) ++readers[name];
  }
  Names statistics;
  for (Node* each : all_nodes(graph.nodes)) {
    Node& node = *each;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      std::string& name = node.inputs[i];
      if (!store.contains(name)) continue;
      const Role role = operator_of(node).role(i);
      const bool trained = uses.weights.contains(name) || uses.operands.contains(name);
      if ((role == Role::structure && trained) || (role == Role::running && readers[name] > 1)) {
        --readers[name];
        const Stored& original = store.at(name);
        name = claim_name(text("{}:{}", node.name, i), taken);
        store[name] = original;
      }
      if (role == Role::running) statistics.insert(name);
    }
  }
  find_captures(graph.nodes);
  return statistics;
}

/// So that nothing needs the file later.
void decode_attributes(Graph& graph) {
  for (Node* node : all_nodes(graph.nodes)) {
    for (auto& [name, attribute] : node->attributes) {
      if (auto* read = std::get_if<StoredTensor>(&attribute)) {
        *read = StoredTensor::of(in_context(text("node \"{}\"", node->name), *read), read->narrow);
      }
    }
  }
}

/// A stored value is never written, so unlike `parameter` this need not copy it.
Parameter adopt(const Tensor& value, bool was_constant = false) {
  const auto variable = std::make_shared<Variable>(value);
  variable->was_constant = was_constant;
  return Parameter(make(State{variable}));
}

/// Whether the file keeps all its weights in Constant nodes, as Paddle's converter does.
bool stores_weights_in_nodes(const Uses& uses, const Store& store) {
  bool some = false;
  for (const auto& [name, stored] : store) {
    if (stored.is_initializer && uses.prepared.contains(name)) return false;
    some = some || uses.weights.contains(name);
  }
  return some;
}

/// Most Constant nodes that are operands hold a formula's own numbers, such as the 3 of a hard
/// swish, or a detector's anchors. Converters name the former "constant" or "const".
bool is_learned(const std::string& name, const Tensor& value, const Uses& uses,
                bool weights_in_nodes) {
  return (weights_in_nodes || uses.prepared.contains(name)) &&
         (value.size() > 1 || name.find("onst") == std::string::npos);
}

/// The DequantizeLinear nodes that alone read a stored tensor and give weights, by that tensor.
std::map<std::string, const Node*> quantized_weights(const Graph& graph, const Uses& uses,
                                                     const Store& store) {
  std::map<std::string, const Node*> found;
  std::map<std::string, int> readers;
  for (const Node* node : all_nodes(graph.nodes)) {
    for (const std::string& name : node->inputs) ++readers[name];
    if (node->op != "DequantizeLinear" || node->inputs.empty()) continue;
    const auto stored = store.find(node->inputs[0]);
    if (stored != store.end() && stored->second.read.narrow == nullptr &&
        (any_in(node->outputs, uses.weights) ||
         (any_in(node->outputs, uses.operands) && stored->second.is_initializer)))
      found[stored->first] = node;
  }
  std::erase_if(found, [&](const auto& each) { return readers[each.first] > 1; });
  return found;
}

}  // namespace

Weights take_weights(Graph& graph) {
  Store store = take_stored(graph);
  const Uses uses = find_uses(graph, store);
  const Names statistics = untie(graph, uses, store);
  const std::map<std::string, const Node*> quantized = quantized_weights(graph, uses, store);
  Names used;
  for (const Node* node : all_nodes(graph.nodes)) {
    used.insert(node->inputs.begin(), node->inputs.end());
  }
  for (const Declaration& output : graph.outputs) used.insert(output.name);

  decode_attributes(graph);

  const bool weights_in_nodes = stores_weights_in_nodes(uses, store);
  Weights weights;
  for (auto& [name, stored] : store) {
    if (!used.contains(name)) continue;
    const NameScope scope(name);
    const NarrowType* narrow = stored.read.narrow;
    const Tensor tensor = in_context(text("tensor \"{}\"", name), std::exchange(stored.read, {}));
    const bool can_train = is_float(tensor.dtype()) && narrow == nullptr;
    const bool is_operand = uses.operands.contains(name) && !tensor.shape().empty();
    if (can_train && statistics.contains(name)) {
      weights.values.emplace(name, weights.statistics[name] = adopt(tensor));
    } else if (can_train &&
               (uses.weights.contains(name) || (is_operand && stored.is_initializer))) {
      weights.values.emplace(name, weights.parameters[name] = adopt(tensor));
    } else if (can_train && is_operand && is_learned(name, tensor, uses, weights_in_nodes)) {
      weights.values.emplace(name, weights.parameters[name] = adopt(tensor, true));
    } else {
      weights.values.emplace(name, Value::constant(tensor).as_narrow(narrow));
      if (!stored.is_initializer) weights.from_nodes.insert(name);
    }
    if (stored.origin != name) weights.origins[name] = stored.origin;
  }
  for (const auto& [name, node] : quantized) add_master_weight(*node, weights);
  return weights;
}

}  // namespace faltung::onnx
