// Reading and accumulating at positions that are data.
#pragma once

#include "graph/node.h"
#include "ops/scalar.h"

namespace faltung {

/// (x, indices): y[..., i, ...] = x[..., indices[..., i, ...], ...] along one axis. The int64
/// indices have the rank of x, and size 1 on the `shared` axes, where every position uses the same.
struct Gather {
  int axis;
  Axes shared;
  /// Only for errors: the indices are class ids, of which negative ones were shifted out of range.
  bool class_ids = false;

  static std::string name() { return "gather"; }
  std::string attributes() const {
    return text("axis {}, shared {}{}", axis, join(shared), class_ids ? ", class ids" : "");
  }
  static std::vector<std::string> operand_names() { return {"x", "indices"}; }
  Type infer(Operands in) const;
  AxisMap along(Operands in, int i) const;
  static constexpr auto rounding = exact;
  Gather reordered(const Axes& order) const {
    return {moved(axis, order), moved(shared, order), class_ids};
  }
  Exprs gradient(const Expr& y, const Expr& g) const;
  void evaluate(const Node& node, Values in, Tensor& out) const;
};

/// (values, indices): the reverse of a gather, into `size` positions along the axis. Each gets the
/// reduction of the values that are sent to it, which are float32, float64 or int64.
struct Scatter {
  Gather gather;
  Size size;
  Scalar op = Scalar::add;  ///< or multiply, minimum or maximum

  static std::string name() { return "scatter"; }
  std::string attributes() const {
    return text("{}, {}, size {}", rule(op).name, gather.attributes(), size);
  }
  Type infer(Operands in) const;
  AxisMap along(Operands in, int i) const {
    return i != gather.axis ? gather.along(in, i) : AxisMap();
  }
  Roundoff rounding(const Node& node) const;
  Scatter reordered(const Axes& order) const { return {gather.reordered(order), size, op}; }
  Exprs gradient(const Expr& y, const Expr& g) const;
  void evaluate(const Node& node, Values in, Tensor& out) const;
};

[[noreturn]] void index_out_of_range(Int index, Int size, bool class_id);

/// The position that an index names on an axis of `size`: a negative one counts from the end.
inline Int resolve_index(Int index, Int size, bool class_id) {
  if (index < -size || index >= size) index_out_of_range(index, size, class_id);
  return index < 0 ? index + size : index;
}

}  // namespace faltung
