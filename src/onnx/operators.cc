#include "onnx/operators.h"

#include <algorithm>

namespace faltung::onnx {
namespace {

const std::map<std::string_view, Operator>& table() {
  static const auto rows = [] {
    std::map<std::string_view, Operator> all;
    for (const auto family : {activation_operators,  attention_operators,
                              bit_operators,         control_operators,
                              detection_operators,   elementwise_operators,
                              image_operators,       indexing_operators,
                              integer_operators,     legacy_operators,
                              loop_operators,        loss_operators,
                              microsoft_operators,   microsoft_attention_operators,
                              network_operators,     optimizer_operators,
                              quantizing_operators,  random_operators,
                              rearranging_operators, recurrent_operators,
                              reduction_operators,   region_operators,
                              resize_operators,      running_operators,
                              scatter_operators,     sequence_operators,
                              shape_operators,       signal_operators,
                              table_operators,       warp_operators,
                              window_operators}) {
      for (const Operator& row : family()) all.emplace(row.name, row);
    }
    return all;
  }();
  return rows;
}

std::string qualified_name(const Node& node) {
  return node.domain.empty() ? node.op : text("{}.{}", node.domain, node.op);
}

/// The node's operator as a message names it, if it is not supported.
std::optional<std::string> unsupported(const Node& node) {
  std::string note;
  if (node.op.find('.') == std::string::npos && table().contains(qualified_name(node))) {
    const Int since = operator_of(node).since;
    const Int newest = node.domain.empty() ? kNewestOpset : (node.domain == "ai.onnx.ml" ? 5 : 1);
    if (node.opset >= since && node.opset <= newest) return std::nullopt;
    note = text(", supported at opsets {} to {}", since, newest);
  }
  if (node.domain == "com.microsoft.nchwc")
    note = ", which is for one CPU's vector width; optimise with ORT_ENABLE_EXTENDED instead";
  return text("{} (domain {}, opset {}{})", node.op, node.domain.empty() ? "ai.onnx" : node.domain,
              node.opset, note);
}

}  // namespace

void check_operators(const Graph& graph) {
  std::map<std::string, std::vector<std::string>> users;
  for (const Node* node : all_nodes(graph.nodes)) {
    if (const auto what = unsupported(*node)) users[*what].push_back(node->name);
  }
  if (users.empty()) return;
  constexpr std::size_t kMostNames = 8;
  std::string message = "unsupported operators:";
  for (const auto& [what, nodes] : users) {
    const std::span shown(nodes.data(), std::min(nodes.size(), kMostNames));
    message +=
        text("\n  {} in node{} \"{}\"", what, nodes.size() == 1 ? "" : "s", join(shown, "\", \""));
    if (nodes.size() > kMostNames) message += text(" and {} more", nodes.size() - kMostNames);
  }
  throw ModelError(message);
}

const Operator& operator_of(const Node& node) { return table().at(qualified_name(node)); }

}  // namespace faltung::onnx
