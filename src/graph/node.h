// A node is an operation applied to operands. An operation is a plain struct of its attributes:
//
//   struct Transpose {
//     Axes order;
//     static std::string name();
//     Type infer(Operands in) const;                        // the type rule; throws on a misfit
//     AxisMap along(Operands in, int axis) const;           // see graph/facts.h
//     static constexpr auto rounding = exact;               // see graph/facts.h
//     void evaluate(const Node&, Values in, Tensor& out) const;   // the reference loop
//     Exprs gradient(const Expr& y, const Expr& g) const;   // one per operand; null for none
//   };
//
// `make(Transpose{order}, {x})` builds a node, and `as<Transpose>(y)` looks at one. A struct does
// not compile without `name`, `infer` and `along`, and either `rounding` or `expand`. Op, below,
// lists the other members that it may have.
#pragma once

#include <faltung/expr.h>

#include <atomic>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "graph/attributes.h"
#include "graph/check.h"
#include "graph/facts.h"
#include "graph/indexing.h"
#include "graph/key.h"

namespace faltung {

struct Type {
  DType dtype;
  Shape shape;
};

using Exprs = std::vector<Expr>;
/// Reference values: float64 for every float type, and int64 for every other.
using Values = std::span<const Tensor>;

/// The type in which reference values of `dtype` are held.
inline DType wide_type(DType dtype) { return is_float(dtype) ? DType::float64 : DType::int64; }

/// Calls `f` with the elements of a reference value.
template <class F>
void with_wide(Tensor& value, const F& f) {
  if (value.dtype() == DType::float64) {
    f(value.mutable_values<double>());
  } else {
    f(value.mutable_values<Int>());
  }
}

class Op;
using OpPtr = std::shared_ptr<const Op>;

/// Any operation, behind one interface.
class Op {
 public:
  explicit Op(const void* kind) : kind_(kind) {}
  virtual ~Op() = default;
  const void* kind() const { return kind_; }
  /// Two operations compute the same if their keys are equal.
  Key key() const;
  std::size_t hash() const;
  /// Whether any size that it holds is not a constant.
  bool holds_variable_size() const { return !key().unknown.empty(); }

  virtual std::string name() const = 0;
  virtual Type infer(Operands in) const = 0;
  virtual AxisMap along(Operands in, int axis) const = 0;
  /// A composite rounds as its expansion does, and gives nothing here.
  virtual Roundoff rounding(const Node& node) const = 0;
  /// The same operation for operands whose axes are all in this order. If it is null, the layout
  /// pass transposes the operands back.
  virtual OpPtr reordered(const Axes& order) const = 0;
  /// For people to read. Nothing depends on this text.
  virtual std::string attributes() const = 0;
  /// What errors call the operands.
  virtual std::vector<std::string> operand_names() const = 0;
  /// The operation with f applied to each size that it holds.
  virtual OpPtr with_sizes(const std::function<Size(const Size&)>& f) const = 0;
  /// For each operand, its gradient given the gradient g of y; null where that is zero.
  virtual Exprs gradient(const Expr& y, const Expr& g) const = 0;
  /// A primitive's reference loop. `out` starts as zeros.
  virtual void evaluate(const Node& node, Values in, Tensor& out) const = 0;
  /// A composite's value in terms of other operations; null for a primitive.
  virtual Expr expand(Operands in) const = 0;
  virtual double flops(const Node& node) const = 0;

 private:
  friend struct Key;
  virtual void add_attributes(Key& key) const = 0;

  const void* kind_;
  mutable std::atomic<std::size_t> hash_ = 0;
};

struct Node {
  OpPtr op;
  Exprs inputs;
  Type type;
  std::string name;

  Node(OpPtr op, Exprs inputs, Type type, std::string name);
  ~Node();
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
};

/// An address for each type of operation. Comparing two is much cheaper than comparing typeids.
template <class T>
inline constexpr char kKindOf = 0;

template <class T>
class OpOf final : public Op {
 public:
  explicit OpOf(T value) : Op(&kKindOf<T>), value_(std::move(value)) {}
  const T& value() const { return value_; }

  std::string name() const override { return value_.name(); }
  Type infer(Operands in) const override { return value_.infer(in); }
  AxisMap along(Operands in, int axis) const override { return value_.along(in, axis); }
  Roundoff rounding([[maybe_unused]] const Node& node) const override {
    if constexpr (requires { value_.expand(Operands()); }) {
      return {};
    } else {
      return value_.rounding(node);
    }
  }
  OpPtr reordered([[maybe_unused]] const Axes& order) const override {
    if constexpr (requires { value_.reordered(order); }) {
      return std::make_shared<OpOf>(value_.reordered(order));
    }
    return nullptr;
  }
  std::string attributes() const override {
    if constexpr (requires { value_.attributes(); }) return value_.attributes();
    return {};
  }
  std::vector<std::string> operand_names() const override {
    if constexpr (requires { value_.operand_names(); }) return value_.operand_names();
    return {};
  }
  OpPtr with_sizes([[maybe_unused]] const std::function<Size(const Size&)>& f) const override {
    T changed = value_;
    if constexpr (!kIsLeaf) {
      for_each_attribute(changed, [&]<class A>([[maybe_unused]] A&& attribute) {
        if constexpr (std::is_same_v<A, Size&>) attribute = f(attribute);
        if constexpr (std::is_same_v<A, OpPtr&>) attribute = attribute->with_sizes(f);
      });
    }
    return std::make_shared<OpOf>(std::move(changed));
  }
  Exprs gradient([[maybe_unused]] const Expr& y, [[maybe_unused]] const Expr& g) const override {
    if constexpr (requires { value_.gradient(y, g); }) return value_.gradient(y, g);
    return {};
  }
  void evaluate([[maybe_unused]] const Node& node, [[maybe_unused]] Values in,
                [[maybe_unused]] Tensor& out) const override {
    if constexpr (requires { value_.evaluate(node, in, out); }) {
      value_.evaluate(node, in, out);
    } else {
      bug("{} has no reference loop", name());
    }
  }
  Expr expand([[maybe_unused]] Operands in) const override {
    if constexpr (requires { value_.expand(in); }) return value_.expand(in);
    return {};
  }
  double flops([[maybe_unused]] const Node& node) const override {
    if constexpr (requires { value_.flops(node); }) return value_.flops(node);
    return 0;
  }

 private:
  /// An `id` stands for everything else that a leaf holds.
  static constexpr bool kIsLeaf = requires(T op) { op.id; };

  void add_attributes(Key& key) const override {
    if constexpr (kIsLeaf) {
      key.add(value_.id);
    } else {
      for_each_attribute(value_, [&](const auto& attribute) { key.add(attribute); });
    }
  }

  T value_;
};

/// Applies an operation. An error from its type rule gains the operation, operands and name.
Expr make_node(OpPtr op, Exprs inputs);

template <class T>
OpPtr make_op(T op) {
  return std::make_shared<OpOf<T>>(std::move(op));
}

template <class T>
Expr make(T op, Exprs inputs = {}) {
  return make_node(make_op(std::move(op)), std::move(inputs));
}

/// The operation if it is a T, else null.
template <class T>
const T* as(const Op& op) {
  return op.kind() == &kKindOf<T> ? &static_cast<const OpOf<T>&>(op).value() : nullptr;
}
template <class T>
const T* as(const Node& node) {
  return as<T>(*node.op);
}
template <class T>
const T* as(const Expr& x) {
  return as<T>(x.node());
}

inline const Expr& operand(const Expr& x, std::size_t i = 0) { return x.node().inputs[i]; }
inline Type type_of(const Expr& x) { return x.node().type; }
/// Unlike `count`, these do not tie a traced graph to its sizes.
inline Size elements(const Expr& x) { return element_count(x.shape()); }
inline bool is_empty(const Expr& x) { return contains(x.shape(), Size(0)); }
/// The sizes, once they are all known.
inline Extents extents(const Expr& x) { return to_extents(x.shape()); }
inline Int count(const Expr& x) { return element_count(x.shape()).value(); }
inline Int bytes(const Expr& x) { return count(x) * item_size(x.dtype()); }

/// The same operation and name on other operands; `x` itself if they are the same.
Expr with_inputs(const Expr& x, Exprs inputs);

/// `in node "stem"`, after a comma, or nothing for no name.
std::string in_node(const std::string& name);

/// Whether the two are different whatever values the names take.
bool provably_differ(const Size& a, const Size& b);
/// Of two sizes that must be equal, the more informative.
const Size& better_known(const Size& a, const Size& b);
inline bool provably_negative(const Size& size) { return provably_less(size, 0); }

/// The axis as a number from 0; a ShapeError if there is no such axis.
int normalize_axis(int axis, int ndim);
/// The same for several, in their order; a ShapeError if one is repeated.
Axes normalize_axes(Axes axes, int ndim);

}  // namespace faltung
