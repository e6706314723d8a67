// Turns expressions into ONNX nodes. An operation's rule either emits a node or restates the
// operation with others. A rule may look past its operands, as Conv takes in its bias: nodes that
// nothing reads are dropped at the end.
#pragma once

#include "graph/walk.h"
#include "onnx/graph.h"
#include "ops/scalar.h"

namespace faltung::onnx {

class Exporter {
 public:
  static Graph graph(const Exprs& inputs, const Exprs& outputs,
                     std::vector<std::string> names = {});

  /// The name of the value that holds x.
  std::string value(const Expr& x);
  /// The name of an int64 vector of these sizes.
  std::string sizes(const Shape& shape);
  std::string constant(const Tensor& tensor);
  /// Adds a node, and returns the name of its last output.
  std::string emit(const std::string& op, std::vector<std::string> inputs,
                   Attributes attributes = {}, int outputs = 1);
  /// Whether the user's graph reads x just once, so that its reader may take it in.
  bool read_once(const Expr& x) const {
    return uses_.contains(&x.node()) && uses_.at(&x.node()) == 1;
  }

 private:
  void declare(const Expr& input);
  std::string convert(const Expr& x);
  std::string leaf(const Expr& x);
  std::string size(const Size& size);

  Graph graph_;
  Names taken_;
  std::string scope_;
  NodeMap<int> uses_;
  NodeMap<std::string> values_;
  /// Keeps the nodes that rules build, whose addresses are keys.
  Exprs kept_;
  std::vector<std::pair<Size, std::string>> sizes_;
};

// The rules. Each gives the name of the value, or nothing if it has no rule for the operation.

std::string export_around_gaps(Exporter& out, const Expr& y);
std::string export_composite(Exporter& out, const Expr& y);
std::string export_layer(Exporter& out, const Expr& y);
std::string export_elementwise(Exporter& out, const Expr& y);
std::string export_array(Exporter& out, const Expr& y);

/// What a reduction by `op` gives for no elements, in the shape and type of `like`.
Expr filled_with_neutral(const Expr& like, Scalar op);
/// x before it was broadcast and given leading axes, which ONNX's operators do themselves.
Expr unbroadcast(const Expr& x);
/// The vector from which x was broadcast along all axes but the channels; otherwise null.
Expr channel_values(const Expr& x);

}  // namespace faltung::onnx
