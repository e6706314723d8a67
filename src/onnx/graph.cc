#include "onnx/graph.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "graph/check.h"
#include "graph/element_types.h"
#include "onnx/limits.h"

namespace faltung::onnx {
namespace {

// All of ONNX's types by their numbers.
constexpr auto kTypeNames = std::to_array<std::string_view>(
    {"undefined",      "float",      "uint8",          "int8",       "uint16",    "int16",
     "int32",          "int64",      "string",         "bool",       "float16",   "double",
     "uint32",         "uint64",     "complex64",      "complex128", "bfloat16",  "float8e4m3fn",
     "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4",      "int4",      "float4e2m1",
     "float8e8m0",     "uint2",      "int2",           "float6e2m3", "float6e3m2"});

/// The node that computes each value; none for an input or an initializer.
using Sources = std::unordered_map<std::string, std::optional<std::size_t>>;

Sources find_sources(const Graph& graph) {
  Sources sources;
  const auto define = [&](const std::string& name, std::optional<std::size_t> node) {
    if (!sources.emplace(name, node).second) {
      fail<ModelError>("the value \"{}\" is defined twice", name);
    }
  };
  for (const Declaration& input : graph.inputs) define(input.name, {});
  for (const auto& [name, stored] : graph.initializers) sources.try_emplace(name);
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string& name : graph.nodes[i].outputs) {
      if (!name.empty()) define(name, i);
    }
  }
  return sources;
}

struct Visit {
  std::size_t node;
  std::vector<std::string> reads;
  std::size_t next = 0;
};

/// Each node of `path` reads the next, and the last reads `first`, which is on the path.
[[noreturn]] void refuse_cycle(const Graph& graph, const std::vector<Visit>& path,
                               std::size_t first) {
  std::vector<std::string> names = {graph.nodes[first].name};
  for (auto visit = path.rbegin(); visit->node != first; ++visit) {
    names.push_back(graph.nodes[visit->node].name);
  }
  fail<ModelError>(R"(the nodes form a cycle: "{}" -> "{}")", join(names, "\" -> \""), names[0]);
}

void sort_level(Graph& graph) {
  enum class State : std::uint8_t { unseen, on_path, placed };
  const Sources sources = find_sources(graph);
  std::vector<State> states(graph.nodes.size(), State::unseen);
  std::vector<Node> sorted;
  std::vector<Visit> path;
  for (std::size_t root = 0; root < graph.nodes.size(); ++root) {
    if (states[root] == State::unseen) path.push_back({root, graph.nodes[root].reads()});
    while (!path.empty()) {
      Visit& visit = path.back();
      states[visit.node] = State::on_path;
      if (visit.next == visit.reads.size()) {
        states[visit.node] = State::placed;
        sorted.push_back(std::move(graph.nodes[visit.node]));
        path.pop_back();
        continue;
      }
      // What has no source here comes from an outer graph.
      const auto found = sources.find(visit.reads[visit.next++]);
      if (found == sources.end() || !found->second) continue;
      const std::size_t source = *found->second;
      if (states[source] == State::on_path) refuse_cycle(graph, path, source);
      if (states[source] == State::unseen) path.push_back({source, graph.nodes[source].reads()});
    }
  }
  graph.nodes = std::move(sorted);
  for (const Node& node : graph.nodes)
    std::ranges::for_each(node.subgraphs(), [](Graph* inner) { sort_level(*inner); });
}

template <class Nodes, class Pointer>
void collect(Nodes& nodes, std::vector<Pointer>& all) {
  for (auto& node : nodes) {
    for (Graph* inner : node.subgraphs()) collect(inner->nodes, all);
    all.push_back(&node);
  }
}

}  // namespace

std::vector<std::string> Node::reads() const {
  std::vector<std::string> names;
  std::ranges::remove_copy(inputs, std::back_inserter(names), "");
  names.insert(names.end(), captures.begin(), captures.end());
  return names;
}

std::vector<Graph*> Node::subgraphs() const {
  std::vector<Graph*> graphs;
  for (const auto& [key, attribute] : attributes) {
    if (const auto* graph = std::get_if<Subgraph>(&attribute)) graphs.push_back(graph->get());
  }
  return graphs;
}

std::vector<const Node*> all_nodes(const std::vector<Node>& nodes) {
  std::vector<const Node*> all;
  collect(nodes, all);
  return all;
}

std::vector<Node*> all_nodes(std::vector<Node>& nodes) {
  std::vector<Node*> all;
  collect(nodes, all);
  return all;
}

Names defined_names(const std::vector<Node>& nodes) {
  Names names;
  for (const Node* node : all_nodes(nodes)) {
    names.insert(node->outputs.begin(), node->outputs.end());
    for (const Graph* inner : node->subgraphs()) {
      for (const Declaration& input : inner->inputs) names.insert(input.name);
    }
  }
  return names;
}

void find_captures(std::vector<Node>& nodes) {
  for (Node* node : all_nodes(nodes)) {
    Names outside;
    for (const Graph* inner : node->subgraphs()) {
      for (const Node& each : inner->nodes) {
        for (std::string& name : each.reads()) outside.insert(std::move(name));
      }
      for (const Declaration& input : inner->inputs) outside.erase(input.name);
      for (const Node& each : inner->nodes) {
        for (const std::string& name : each.outputs) outside.erase(name);
      }
    }
    node->captures.assign(outside.begin(), outside.end());
  }
}

void sort_nodes(Graph& graph) {
  find_captures(graph.nodes);
  sort_level(graph);
}

Names all_names(const Graph& graph) {
  Names names = defined_names(graph.nodes);
  for (const Node* node : all_nodes(graph.nodes)) names.insert(node->name);
  for (const Declaration& input : graph.inputs) names.insert(input.name);
  for (const auto& [name, unused] : graph.initializers) names.insert(name);
  return names;
}

void check_limits(const Shape& shape) {
  if (shape.size() > kMostAxes) {
    fail<ShapeError>("a tensor has {} axes, but the limit is {}", shape.size(), kMostAxes);
  }
  // An empty tensor's other sizes count too, since a reduction can bring them back.
  Size room = kMostElements;
  for (const Size& size : shape) {
    if (size.known()) room = floor_divide(room, maximum(size, 1));
  }
  if (room == 0) {
    fail<ShapeError>("the shape {} is too large: the limit is {} elements", shape, kMostElements);
  }
}

Names needed_values(const std::vector<Node>& nodes, Names wanted) {
  const auto is_wanted = [&](const std::string& name) { return wanted.contains(name); };
  for (std::size_t i = nodes.size(); i-- > 0;) {
    if (std::ranges::none_of(nodes[i].outputs, is_wanted)) continue;
    for (std::string& name : nodes[i].reads()) wanted.insert(std::move(name));
  }
  return wanted;
}

DType element_type(Int number) {
  if (const ElementType* type = find_type(&ElementType::onnx, number)) return type->dtype;
  if (const NarrowType* type = NarrowType::find(number)) return type->wide();
  const bool named = number >= 0 && number < std::ssize(kTypeNames);
  fail<ModelError>("the element type {} is not supported",
                   named ? std::string(kTypeNames[number]) : text("number {}", number));
}

Int element_number(DType dtype) { return type_info(dtype).onnx; }

std::string type_name(const Declaration& value) {
  std::string name = text("tensor({})", kTypeNames.at(value.element_type));
  if (value.is_sequence) name = text("seq({})", name);
  return value.is_optional ? text("optional({})", name) : name;
}

std::string claim_name(const std::string& name, Names& taken) {
  std::string unique = name;
  // Counting from the size finds a free number at once, however often the name was asked for.
  for (std::size_t i = taken.size(); !taken.insert(unique).second; ++i) {
    unique = text("{}_{}", name, i);
  }
  return unique;
}

}  // namespace faltung::onnx
