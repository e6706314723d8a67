// Operations that combine the elements along axes. Reduced axes stay, with size 1.
#pragma once

#include "graph/node.h"
#include "ops/scalar.h"

namespace faltung {

/// An operation on reference values.
template <class T>
T apply(Scalar op, T a, T b) {
  if constexpr (std::is_same_v<T, double>) {
    return rule(op).real(a, b);
  } else {
    return rule(op).integer(a, b);
  }
}

/// What a reduction of nothing gives.
template <class T>
T neutral(Scalar op) {
  using Limits = std::numeric_limits<T>;
  if (op == Scalar::minimum) return Limits::has_infinity ? Limits::infinity() : Limits::max();
  if (op == Scalar::maximum) return Limits::has_infinity ? -Limits::infinity() : Limits::min();
  return op == Scalar::multiply ? 1 : 0;
}

struct Reduce {
  Scalar op;  ///< add, multiply, minimum or maximum
  Axes axes;  ///< ascending

  std::string name() const;
  std::string attributes() const { return text("axes {}", join(axes)); }
  Type infer(Operands in) const;
  AxisMap along(Operands in, int axis) const {
    return contains(axes, axis) ? AxisMap() : same_axis(in, axis);
  }
  Roundoff rounding(const Node& node) const {
    return op == Scalar::minimum || op == Scalar::maximum ? exact(node) : long_sums(node);
  }
  Reduce reordered(const Axes& order) const { return {op, moved(axes, order)}; }
  Exprs gradient(const Expr& y, const Expr& g) const;
  void evaluate(const Node& node, Values in, Tensor& out) const;
  static double flops(const Node& node) { return static_cast<double>(count(node.inputs[0])); }
};

/// The first position of the extreme element; a NaN counts as the extreme.
struct ArgReduce {
  bool largest;
  int axis;

  std::string name() const { return largest ? "argmax" : "argmin"; }
  std::string attributes() const { return text("axis {}", axis); }
  Type infer(Operands in) const;
  AxisMap along(Operands in, int i) const { return i != axis ? same_axis(in, i) : AxisMap(); }
  static constexpr auto rounding = exact;
  ArgReduce reordered(const Axes& order) const { return {largest, moved(axis, order)}; }
  void evaluate(const Node& node, Values in, Tensor& out) const;
};

/// (a, b): y[i] = b[i] + a[i-1] * y[i-1] along an axis, or in reverse b[i] + a[i] * y[i+1].
/// It gives running sums and products, and the two directions are each other's gradients.
struct Scan {
  int axis;
  bool reverse;

  static std::string name() { return "scan"; }
  std::string attributes() const { return text("axis {}{}", axis, reverse ? ", reverse" : ""); }
  static Type infer(Operands in);
  AxisMap along(Operands in, int i) const { return i != axis ? same_axis(in, i) : AxisMap(); }
  Roundoff rounding(const Node& node) const {
    return {.terms = static_cast<double>(node.type.shape[axis].value())};
  }
  Exprs gradient(const Expr& y, const Expr& g) const;
  void evaluate(const Node& node, Values in, Tensor& out) const;
};

}  // namespace faltung
