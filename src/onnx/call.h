// What an operator sees of its node. A Call notes what is read, and the interpreter refuses a node
// with an input or attribute left over, so that nothing in a file is ever ignored by accident.
#pragma once

#include <faltung/random.h>

#include "graph/check.h"
#include "onnx/value.h"

namespace faltung::onnx {

class Interpreter;

class Call {
 public:
  Call(const Node& node, Interpreter& interpreter);

  bool training() const;
  /// A source for one random expression.
  Random random() const;

  Int opset() const { return node_.opset; }
  std::size_t input_count() const { return node_.inputs.size(); }
  /// How many outputs the node has, without those that it leaves out.
  std::size_t output_count() const;
  /// The same, with them.
  std::size_t output_slots() const { return node_.outputs.size(); }

  /// Whether the optional input `i` is given.
  bool has(std::size_t i) const { return i < input_count() && !node_.inputs[i].empty(); }
  /// A tensor. If a node's floats all have one 16-bit type, it sees them as float32.
  const Value& value(std::size_t i);
  /// A tensor or a sequence.
  const Value& any(std::size_t i);
  Expr operator[](std::size_t i) { return value(i).expr(); }
  /// An empty Expr if the input is left out.
  Expr optional(std::size_t i) { return has(i) ? (*this)[i] : Expr(); }

  // These three answer at once from constants and sizes. A value that depends on data is computed
  // first, which cuts the model into stages, so ask only for what decides a shape or a structure.

  /// The elements of an input of integers, such as a shape. They may be unknown sizes.
  Shape sizes(std::size_t i);
  Tensor tensor(std::size_t i) { return evaluate((*this)[i]); }
  Tensor evaluate(const Expr& x);

  /// Whether `evaluate` can give this value, now or at a call.
  bool can_evaluate(const Expr& x) const;

  /// A subgraph's outputs.
  std::vector<Value> run(const Graph& subgraph, const std::vector<Value>& inputs);
  /// What `build` gives, unless it needs to evaluate anything or to know an unknown size.
  std::optional<std::vector<Value>> attempt(const std::function<std::vector<Value>()>& build);
  /// The sizes of the model's inputs. Nothing if loops must be unrolled.
  std::optional<Shape> sizes_for_loops() const;
  /// The results of one of ONNX's own operators with this node's unread attributes, on these
  /// inputs.
  std::vector<Value> delegate_all(const std::string& op, Int opset,
                                  const std::vector<Expr>& inputs);
  Expr delegate(const std::string& op, Int opset, const std::vector<Expr>& inputs) {
    return delegate_all(op, opset, inputs)[0].expr();
  }
  /// Counts the steps that an operator unrolls toward the limit on nodes.
  void unroll(Int steps);
  /// How many have been counted so far.
  Int unrolled() const;
  /// Where to keep those that are still needed after the next `evaluate` or `run`.
  std::vector<Value>& held() { return held_; }

  /// A list that was the attribute `name` until opset `since` made it input `i`. Some converters
  /// still write the attribute.
  std::optional<Shape> moved_to_input(const std::string& name, Int since, std::size_t i);

  /// An attribute, as one of Attribute's types.
  template <class T>
  std::optional<T> find(const std::string& name) {
    const Attribute* attribute = read(name);
    if (attribute == nullptr) return std::nullopt;
    if (const T* value = std::get_if<T>(attribute)) return *value;
    if constexpr (std::is_same_v<T, double>) {
      if (const Int* whole = std::get_if<Int>(attribute)) return static_cast<double>(*whole);
    }
    fail<ModelError>("the attribute \"{}\" has the wrong type", name);
  }
  template <class T>
  T get(const std::string& name) {
    return required(find<T>(name), name);
  }
  Int integer(const std::string& name, Int otherwise) {
    return find<Int>(name).value_or(otherwise);
  }
  double real(const std::string& name, double otherwise) {
    return find<double>(name).value_or(otherwise);
  }
  /// An attribute that is 0 or 1.
  bool flag(const std::string& name, bool otherwise = false);
  /// A string attribute that is one of `choices`; by default, the first.
  std::string choice(const std::string& name, const std::vector<std::string>& choices);
  /// Accepts an attribute that cannot change the result.
  void accept(const std::string& name) { read(name); }

  /// The results in the file's types. Refuses a node with an input or attribute that was not read.
  std::vector<Value> finish(std::vector<Value> results) const;

  template <class T>
  static T required(std::optional<T> given, const std::string& name) {
    if (!given) fail<ModelError>("\"{}\" is missing", name);
    return *std::move(given);
  }

 private:
  Call(const Node& node, Interpreter& interpreter, std::vector<std::optional<Value>> inputs)
      : node_(node), interpreter_(interpreter), inputs_(std::move(inputs)) {}
  const Attribute* read(const std::string& name);

  const Node& node_;
  Interpreter& interpreter_;
  std::vector<std::optional<Value>> inputs_;
  /// The 16-bit type of the node's floats, if it sees them as float32.
  std::optional<DType> widened_;
  std::vector<Value> held_;
  std::set<std::size_t> inputs_read_;
  Names attributes_read_;
};

/// An axis, counted from the first. A ShapeError if there are not that many.
int to_axis(Int axis, int ndim);
/// The same for several, none of which may be repeated.
Axes to_axes(const Shape& axes, int ndim);

}  // namespace faltung::onnx
