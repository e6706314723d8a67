#pragma once

#include "functions/expansion.h"

namespace faltung {

/// (x, scale, bias, mean, var), where x is (N, C, ...) and the others are (C).
struct BatchNorm {
  double epsilon;
  /// Whether mean and var are those of x. The gradient of x then includes what flows through them,
  /// in a form that takes fewer passes over memory than the chain rule would.
  bool own_statistics;
  /// Whether they also move running statistics, which one value or none would ruin.
  bool tracked = false;

  static std::string name() { return "batch_norm"; }
  std::string attributes() const {
    return text("epsilon={}{}", epsilon, own_statistics ? ", batch statistics" : "");
  }
  Type infer(Operands in) const;
  static AxisMap along(Operands in, int axis) {
    return axis == 1 ? Axes{1, 0, 0, 0, 0} : first_operand(in, axis);
  }
  Exprs gradient(const Expr& y, const Expr& g) const;
  Expr expand(Operands in) const;
};

/// (x, scale, bias) over the last axis, along which the other two run.
struct LayerNorm {
  double epsilon;

  static std::string name() { return "layer_norm"; }
  std::string attributes() const { return text("epsilon={}", epsilon); }
  static Type infer(Operands in) { return type_of(in[0]); }
  static AxisMap along(Operands in, int axis) {
    return axis + 1 < in[0].ndim() ? first_operand(in, axis) : AxisMap();
  }
  Exprs gradient(const Expr& y, const Expr& g) const;
  Expr expand(Operands in) const;
};

/// (x, scale, dy): the gradient of a LayerNorm for x.
struct LayerNormGrad {
  double epsilon;

  static std::string name() { return "layer_norm_grad"; }
  std::string attributes() const { return text("epsilon={}", epsilon); }
  static Type infer(Operands in) { return type_of(in[0]); }
  static AxisMap along(Operands in, int axis) {
    return axis + 1 < in[0].ndim() ? Axes{axis, kWhole, axis} : AxisMap();
  }
  static constexpr auto gradient = gradient_of_expansion;
  Expr expand(Operands in) const;
};

/// The sums of x over a run of neighbouring axes, and after them the sums of its squared distances
/// from their means, all in one flat array. A kernel finds both in one pass over memory.
struct Moments {
  Axes axes;

  AroundAxis around(const Expr& x) const;

  static std::string name() { return "moments"; }
  std::string attributes() const { return text("axes {}", join(axes)); }
  Type infer(Operands in) const;
  static constexpr auto along = no_map;
  Expr expand(Operands in) const;
  static double flops(const Node& node) { return 4 * static_cast<double>(count(node.inputs[0])); }
};

}  // namespace faltung
