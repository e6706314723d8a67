#include "onnx/graph.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "graph/check.h"

namespace faltung::onnx {
namespace {

constexpr std::array<std::string_view, 17> kTypeNames = {
    "undefined", "float32", "uint8",     "int8",       "uint16",  "int16",
    "int32",     "int64",   "string",    "bool",       "float16", "float64",
    "uint32",    "uint64",  "complex64", "complex128", "bfloat16"};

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
  for (const Declaration& output : graph.outputs) {
    if (!sources.contains(output.name)) {
      fail<ModelError>("nothing computes the output \"{}\"", output.name);
    }
  }
  return sources;
}

struct Visit {
  std::size_t node;
  std::size_t next_input = 0;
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

}  // namespace

void sort_nodes(Graph& graph) {
  enum class State : std::uint8_t { unseen, on_path, placed };
  const Sources sources = find_sources(graph);
  std::vector<State> states(graph.nodes.size(), State::unseen);
  std::vector<Node> sorted;
  std::vector<Visit> path;
  for (std::size_t root = 0; root < graph.nodes.size(); ++root) {
    if (states[root] == State::unseen) path.push_back({root});
    while (!path.empty()) {
      Visit& visit = path.back();
      Node& node = graph.nodes[visit.node];
      states[visit.node] = State::on_path;
      if (visit.next_input == node.inputs.size()) {
        states[visit.node] = State::placed;
        sorted.push_back(std::move(node));
        path.pop_back();
        continue;
      }
      const std::string& name = node.inputs[visit.next_input++];
      if (name.empty()) continue;
      if (!sources.contains(name)) {
        fail<ModelError>(R"(node "{}" reads "{}", which nothing defines)", node.name, name);
      }
      const std::optional<std::size_t> source = sources.at(name);
      if (!source) continue;
      if (states[*source] == State::on_path) refuse_cycle(graph, path, *source);
      if (states[*source] == State::unseen) path.push_back({*source});
    }
  }
  graph.nodes = std::move(sorted);
}

Names needed_values(const std::vector<Node>& nodes, Names wanted) {
  const auto is_wanted = [&](const std::string& name) { return wanted.contains(name); };
  for (std::size_t i = nodes.size(); i-- > 0;) {
    if (std::ranges::none_of(nodes[i].outputs, is_wanted)) continue;
    wanted.insert(nodes[i].inputs.begin(), nodes[i].inputs.end());
    wanted.erase("");
  }
  return wanted;
}

DType element_type(Int number) {
  const bool named = number >= 0 && number < std::ssize(kTypeNames);
  const std::string name = named ? std::string(kTypeNames[number]) : text("number {}", number);
  for (const DType dtype : {DType::float32, DType::float64, DType::float16, DType::int64,
                            DType::int32, DType::int8, DType::uint8, DType::boolean}) {
    if (to_string(dtype) == name) return dtype;
  }
  fail<ModelError>("the element type {} is not supported", name);
}

Int element_number(DType dtype) {
  return std::ranges::find(kTypeNames, to_string(dtype)) - kTypeNames.begin();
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
