#pragma once

#include "graph/node.h"

namespace faltung {

struct Softmax {
  int axis;
  bool logarithm;

  std::string name() const { return logarithm ? "log_softmax" : "softmax"; }
  std::string attributes() const { return text("axis {}", axis); }
  static Type infer(Operands in) { return type_of(in[0]); }
  AxisMap along(Operands in, int i) const { return i != axis ? same_axis(in, i) : AxisMap(); }
  Softmax reordered(const Axes& order) const { return {moved(axis, order), logarithm}; }
  Exprs gradient(const Expr& y, const Expr& g) const;
  Expr expand(Operands in) const;
};

}  // namespace faltung
