// Rewriting an old graph's nodes for opset 13, the first with a quantisation scale for each
// channel.
#include <cfloat>

#include "graph/check.h"
#include "onnx/graph.h"

namespace faltung::onnx {
namespace {

constexpr Int kUpgradedOpset = 13;

class Upgrader {
 public:
  explicit Upgrader(Graph& graph) : graph_(graph), taken_(all_names(graph)) {}

  void upgrade(std::vector<Node>& nodes) {
    for (Node& node : std::exchange(nodes, {})) {
      for (Graph* inner : node.subgraphs()) upgrade(inner->nodes);
      if (node.domain.empty() && node.op != "Constant") rewrite(node, nodes);
      nodes.push_back(std::move(node));
    }
    for (Node& node : nodes) node.opset = node.domain.empty() ? kUpgradedOpset : node.opset;
  }

 private:
  template <class T>
  static std::optional<T> take(Node& node, const std::string& name) {
    const auto entry = node.attributes.extract(name);
    return entry ? std::optional(std::get<T>(entry.mapped())) : std::nullopt;
  }

  std::string store(const Node& node, const Tensor& value) {
    std::string name = claim_name(node.name + ":attribute", taken_);
    graph_.initializers[name] = StoredTensor::of(value);
    return name;
  }

  /// Makes an attribute the next input.
  void move_list(Node& node, const std::string& name) {
    if (const auto list = take<Extents>(node, name))
      node.inputs.push_back(store(node, Tensor::from(*list, {std::ssize(*list)})));
  }

  /// The same for a number, which is converted to the type of the first input where that is
  /// float32.
  void move_number(Node& node, const std::string& name, double otherwise) {
    const double value = take<double>(node, name).value_or(otherwise);
    node.inputs.push_back(store(node, Tensor::from<float>({static_cast<float>(value)}, {})));
  }

  /// `before` takes any further nodes.
  void rewrite(Node& node, std::vector<Node>& before) {
    const std::string op = node.op;
    if (node.opset < 7 || take<Int>(node, "spatial") == 0)
      fail<ModelError>("{} \"{}\" cannot be raised from opset {} to 13", op, node.name, node.opset);
    if (op == "Squeeze" || op == "Unsqueeze" || op == "ReduceSum") move_list(node, "axes");
    if (op == "Split") move_list(node, "split");
    if (op == "Softmax" || op == "LogSoftmax") flatten_around(node, before);
    if (op == "Dropout" && node.opset < 12) move_number(node, "ratio", 0.5);
    if (op == "Clip" && node.opset < 11) {
      move_number(node, "min", -FLT_MAX);
      move_number(node, "max", FLT_MAX);
    }
    if (op == "Pad" && node.opset < 11) {
      move_list(node, "pads");
      move_number(node, "value", 0);
    }
    if (op == "Slice" && node.opset < 10) {
      for (const char* name : {"starts", "ends", "axes"}) move_list(node, name);
    }
    if (op == "TopK" && node.opset < 10)
      node.inputs.push_back(store(node, Tensor::from<Int>({take<Int>(node, "k").value()}, {1})));
    if (op == "Upsample" || (op == "Resize" && node.opset < 11)) {
      if (const auto scales = take<std::vector<float>>(node, "scales"))
        node.inputs.push_back(store(node, Tensor::from(*scales, {std::ssize(*scales)})));
      node.op = "Resize";
      node.inputs.insert(node.inputs.begin() + 1, "");
      node.attributes["coordinate_transformation_mode"] = "asymmetric";
      node.attributes["nearest_mode"] = "floor";
    }
  }

  /// An old softmax takes its axis and all after it together.
  void flatten_around(Node& node, std::vector<Node>& before) {
    const Int axis = take<Int>(node, "axis").value_or(1);
    if (axis == -1) return;
    const auto add = [&](const std::string& op, const std::string& input, Attributes attributes) {
      const std::string name = claim_name(text("{}:{}", node.name, op), taken_);
      return before.emplace_back(Node{op, "", name, {input}, {name}, std::move(attributes)}).name;
    };
    const std::string shape = add("Shape", node.inputs[0], {});
    const std::string rows = add("Flatten", node.inputs[0], {{"axis", axis}});
    node.inputs = {add(node.op, rows, {}), shape};
    node.op = "Reshape";
  }

  Graph& graph_;
  Names taken_;
};

}  // namespace

void upgrade_to_opset_13(Graph& graph) {
  Int& opset = graph.header.opsets[""];
  if (opset >= kUpgradedOpset) return;
  Upgrader(graph).upgrade(graph.nodes);
  opset = kUpgradedOpset;
  // The format version that came with it.
  graph.header.ir_version = std::max<Int>(graph.header.ir_version, 7);
}

}  // namespace faltung::onnx
