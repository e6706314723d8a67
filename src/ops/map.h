// Elementwise operations. Their operands all have one shape: broadcasting is a node of its own.
#pragma once

#include "graph/node.h"
#include "ops/scalar.h"

namespace faltung {

struct Map {
  Scalar op;

  std::string name() const { return std::string(rule(op).name); }
  Type infer(Operands in) const;
  static constexpr auto along = same_axis;
  Roundoff rounding(const Node& /*node*/) const { return {.ulps = rule(op).ulps}; }
  Map reordered(const Axes& /*order*/) const { return *this; }
  Exprs gradient(const Expr& y, const Expr& g) const;
  void evaluate(const Node& node, Values in, Tensor& out) const;
};

/// (condition, a, b).
struct Where {
  static std::string name() { return "where"; }
  static Type infer(Operands in);
  static constexpr auto along = same_axis;
  static constexpr auto rounding = exact;
  static Where reordered(const Axes& /*order*/) { return {}; }
  static Exprs gradient(const Expr& y, const Expr& g);
  static void evaluate(const Node& node, Values in, Tensor& out);
};

struct Cast {
  DType dtype;

  static std::string name() { return "astype"; }
  std::string attributes() const { return to_string(dtype); }
  Type infer(Operands in) const { return {dtype, in[0].shape()}; }
  static constexpr auto along = same_axis;
  Roundoff rounding(const Node& node) const;
  Cast reordered(const Axes& /*order*/) const { return *this; }
  static Exprs gradient(const Expr& y, const Expr& g);
  void evaluate(const Node& node, Values in, Tensor& out) const;
};

inline bool is_elementwise(const Expr& x) { return as<Map>(x) || as<Where>(x) || as<Cast>(x); }

inline bool is_map(const Expr& x, Scalar op) {
  const Map* map = as<Map>(x);
  return map != nullptr && map->op == op;
}

/// The shape that all operands share; a ShapeError if they cannot.
Shape common_shape(Operands in);

/// Wraps reference integers to the range of `dtype`. Leaves floats alone.
void wrap(Tensor& values, DType dtype);

}  // namespace faltung
