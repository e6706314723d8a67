// The nodes without operands.
#pragma once

#include <optional>
#include <variant>

#include "graph/node.h"
#include "ops/variable.h"

namespace faltung {

/// A number that no other leaf of this process has.
Int next_leaf_id();

struct Input {
  Type type;
  Int id = next_leaf_id();

  static std::string name() { return "input"; }
  Type infer(Operands /*in*/) const { return type; }
  static constexpr auto along = same_axis;
  static constexpr auto rounding = exact;
};

struct Constant {
  Tensor value;
  Int id = next_leaf_id();

  static std::string name() { return "constant"; }
  Type infer(Operands /*in*/) const { return {value.dtype(), to_shape(value.shape())}; }
  static constexpr auto along = no_map;
  static constexpr auto rounding = exact;
  void evaluate(const Node& node, Values in, Tensor& out) const;
};

struct State {
  std::shared_ptr<Variable> variable;
  Int id = next_leaf_id();

  static std::string name() { return "parameter"; }
  Type infer(Operands in) const;
  static constexpr auto along = no_map;
  static constexpr auto rounding = exact;
  void evaluate(const Node& node, Values in, Tensor& out) const;
};

/// A scalar written in the program: a number, or the value of a size.
struct Literal {
  DType dtype;
  std::variant<Size, double> value;

  static std::string name() { return "literal"; }
  std::string attributes() const;
  Type infer(Operands /*in*/) const { return {dtype, {}}; }
  static constexpr auto along = no_map;
  static constexpr auto rounding = exact;
  Tensor tensor() const;
  void evaluate(const Node& node, Values in, Tensor& out) const;
};

/// 0, 1, ..., size - 1.
struct Iota {
  Size size;

  static std::string name() { return "arange"; }
  std::string attributes() const { return to_string(size); }
  Type infer(Operands /*in*/) const { return {DType::int64, {size}}; }
  static constexpr auto along = no_map;
  static constexpr auto rounding = exact;
  static void evaluate(const Node& node, Values in, Tensor& out);
};

inline Variable& variable_of(const Parameter& x) { return *as<State>(x)->variable; }

inline bool is_stored(const Node& node) {
  return as<Constant>(node) || as<Literal>(node) || as<State>(node);
}
/// The data of a constant, a literal or a parameter, on the host; nothing for any other node.
Tensor stored_value(const Node& node);

/// The one value that every element has, if x is a literal or a one-element constant, however
/// reshaped and broadcast.
std::optional<double> uniform_value(const Expr& x);

}  // namespace faltung
