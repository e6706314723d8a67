// Nodes that say something about their first operand, and whose value is that operand.
#pragma once

#include <algorithm>

#include "graph/node.h"

namespace faltung {

/// (value, parameter, new value). A function that computes the value also makes the update.
struct WithUpdate {
  static std::string name() { return "with_update"; }
  static Type infer(Operands in) { return type_of(in[0]); }
  static constexpr auto along = no_map;
  static Exprs gradient(const Expr& /*y*/, const Expr& g) { return {g, {}, {}}; }
  static Expr expand(Operands in) { return in[0]; }
};

/// (value, others...). A function that computes the value also makes the others' updates.
struct WithUpdatesOf {
  static std::string name() { return "with_updates_of"; }
  static Type infer(Operands in) { return type_of(in[0]); }
  static constexpr auto along = no_map;
  static Exprs gradient(const Expr& y, const Expr& g) {
    Exprs parts(y.node().inputs.size());
    parts[0] = g;
    return parts;
  }
  static Expr expand(Operands in) { return in[0]; }
};

struct StopGradient {
  static std::string name() { return "stop_gradient"; }
  static Type infer(Operands in) { return type_of(in[0]); }
  static constexpr auto along = same_axis;
  static Exprs gradient(const Expr& /*y*/, const Expr& /*g*/) { return {Expr()}; }
  static Expr expand(Operands in) { return in[0]; }
};

/// (value, surrogate). The gradient goes to the surrogate, whose own value is not computed.
struct WithGradientOf {
  static std::string name() { return "with_gradient_of"; }
  static Type infer(Operands in) { return type_of(in[0]); }
  static constexpr auto along = same_axis;
  static Exprs gradient(const Expr& /*y*/, const Expr& g) { return {Expr(), g}; }
  static Expr expand(Operands in) { return in[0]; }
};

/// A check of sizes that has to wait for the call.
struct ExpectShape {
  Shape shape;
  std::string what;

  static std::string name() { return "check_shape"; }
  std::string attributes() const { return to_string(shape); }
  void check(const Expr& x) const {
    if (!std::ranges::equal(x.shape(), shape, std::not_fn(provably_differ))) {
      fail<ShapeError>("{} has the shape {} but must have {}", what, x.shape(), shape);
    }
  }
  Type infer(Operands in) const {
    check(in[0]);
    return {in[0].dtype(), shape};
  }
  AxisMap along(Operands in, int axis) const {
    return in[0].shape(axis) == shape[axis] ? same_axis(in, axis) : AxisMap();
  }
  static Exprs gradient(const Expr& /*y*/, const Expr& g) { return {g}; }
  static Expr expand(Operands in) { return in[0]; }
};

inline bool is_annotation(const Expr& x) {
  return as<WithUpdate>(x) || as<WithUpdatesOf>(x) || as<StopGradient>(x) ||
         as<WithGradientOf>(x) || as<ExpectShape>(x);
}

}  // namespace faltung
