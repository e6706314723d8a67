// The operator table. An operator is one row in its family's file under operators/:
//
//   {"PRelu", 6, "-w", [](Call& in) { return where(less(in[0], 0), in[0] * in[1], in[0]); }},
#pragma once

#include "onnx/call.h"

namespace faltung::onnx {

constexpr Int kNewestOpset = 29;

/// A node's results, in order.
struct Outputs {
  Outputs(const Expr& only) : values{only} {}
  Outputs(const Value& only) : values{only} {}
  Outputs(const HostArray& only) : values{only} {}
  Outputs(std::initializer_list<Value> all) : values(all) {}
  Outputs(std::vector<Value> all) : values(std::move(all)) {}
  Outputs(const std::vector<Expr>& all) : values(all.begin(), all.end()) {}
  std::vector<Value> values;
};

/// What an input means for a stored float tensor that reaches it.
enum class Role : char {
  data = '-',       ///< nothing
  weight = 'w',     ///< it is a parameter
  operand = 'o',    ///< it is a parameter if it is an initializer with axes, such as an added bias
  structure = 's',  ///< this use is never trained: a bound, a shape
  running = 'r',    ///< it is a running statistic
};

struct Operator {
  using Convert = std::function<Outputs(Call&)>;

  /// After its domain and a dot, unless it is one of ONNX's own.
  std::string_view name;
  Int since;  ///< the first opset of its domain at which it is supported
  /// A Role for each input. The last also stands for any further ones.
  std::string_view roles;
  Convert convert;

  Role role(std::size_t input) const { return Role{roles[std::min(input, roles.size() - 1)]}; }
};
using Operators = std::vector<Operator>;

Operators activation_operators();
Operators attention_operators();
Operators bit_operators();
Operators control_operators();
Operators detection_operators();
Operators elementwise_operators();
Operators image_operators();
Operators indexing_operators();
Operators integer_operators();
Operators legacy_operators();
Operators loop_operators();
Operators loss_operators();
Operators microsoft_operators();
Operators microsoft_attention_operators();
Operators network_operators();
Operators optimizer_operators();
Operators quantizing_operators();
Operators random_operators();
Operators rearranging_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators region_operators();
Operators resize_operators();
Operators running_operators();
Operators scatter_operators();
Operators sequence_operators();
Operators shape_operators();
Operators signal_operators();
Operators table_operators();
Operators warp_operators();
Operators window_operators();

/// Refuses a flat graph with operators that the table lacks, and lists them all.
void check_operators(const Graph& graph);
/// The row for a node of a graph that passed that check.
const Operator& operator_of(const Node& node);

}  // namespace faltung::onnx
