// Expressions: the values of a graph, and the three kinds of leaf that they start from.
#pragma once

#include <faltung/tensor.h>

#include <concepts>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace FALTUNG_API faltung {

struct Node;
struct ReduceOptions;
struct VarOptions;

/// Axis numbers. A negative one counts from the last axis.
using Axes = std::vector<int>;

/// Python's `start:stop:step`.
struct Range {
  std::optional<Size> start{};
  std::optional<Size> stop{};
  std::int64_t step = 1;
};
/// Python's `None` in an index: a new axis of size 1.
struct NewAxis {};
/// Python's `...`: every axis that the other entries leave.
struct Ellipsis {};
/// One entry of NumPy's basic indexing. A Size picks one position and drops the axis.
using Index = std::variant<Size, Range, NewAxis, Ellipsis>;

/// An immutable symbolic tensor. It computes nothing until `function` compiles it.
class Expr {
 public:
  /// No expression, as for an absent bias. Converts to false.
  Expr() = default;
  explicit Expr(std::shared_ptr<const Node> node) : node_(std::move(node)) {}
  /// Whether it is an expression at all.
  explicit operator bool() const { return node_ != nullptr; }

  /// The sizes of the axes.
  const Shape& shape() const;
  /// With an axis, the size of that one.
  const Size& shape(int axis) const;
  /// The number of axes.
  int ndim() const;
  /// The type of the elements.
  DType dtype() const;
  /// A leaf's name, or that of the NameScope in which the expression was built.
  const std::string& name() const;

  /// Converts the elements. Floats become integers by truncation, and NaN becomes 0.
  Expr astype(DType dtype) const;
  /// The same elements under another shape, in which one size may be -1.
  Expr reshape(Shape shape) const;
  /// The axes in the given order; reversed if none is given.
  Expr transpose(Axes axes = {}) const;
  /// NumPy's basic indexing: `x[{0, Range{1, 9}}]` is `x[0, 1:9]`.
  Expr operator[](const std::vector<Index>& index) const;
  Expr operator[](std::initializer_list<Index> index) const {
    return (*this)[std::vector<Index>(index)];
  }

  // The reductions of array.h, over all axes or as the options say.
  Expr sum() const;
  Expr sum(const ReduceOptions& options) const;
  Expr prod() const;
  Expr prod(const ReduceOptions& options) const;
  Expr mean() const;
  Expr mean(const ReduceOptions& options) const;
  Expr min() const;
  Expr min(const ReduceOptions& options) const;
  Expr max() const;
  Expr max(const ReduceOptions& options) const;
  Expr all() const;
  Expr all(const ReduceOptions& options) const;
  Expr any() const;
  Expr any(const ReduceOptions& options) const;
  Expr argmin() const;
  Expr argmin(const ReduceOptions& options) const;
  Expr argmax() const;
  Expr argmax(const ReduceOptions& options) const;
  Expr var() const;
  Expr var(const VarOptions& options) const;

  /// Whether both are one value of one graph. (`equal` compares elements.)
  bool is(const Expr& other) const { return node_ == other.node_; }
  /// The graph node, which is opaque outside the library.
  const Node& node() const { return node_ ? *node_ : refuse_empty(); }

 private:
  [[noreturn]] static const Node& refuse_empty();

  std::shared_ptr<const Node> node_;
};

/// The expression's type: "float32[n,3,224,224]".
std::string to_string(const Expr& x);

/// State that outlives a call, such as a weight. Its shape and type never change.
class Parameter : public Expr {
 public:
  Parameter() = default;
  /// An Error unless `x` is a parameter.
  explicit Parameter(const Expr& x);

  /// The current value, read-only. A later assignment leaves it as it is.
  Tensor value() const;
  /// Stores a copy of `value`, converted like a call's argument. Every function sees it.
  void assign(const Tensor& value) const;
};

/// An argument of a function.
Expr input(std::string name, Shape shape, DType dtype = DType::float32);
/// A fixed value: a copy of `value`.
Expr constant(const Tensor& value);
/// State that starts as a copy of `value`.
Parameter parameter(const Tensor& value, std::string name = "");
/// Whether `x` was made by `parameter`.
bool is_parameter(const Expr& x);

/// An expression, or a plain value that takes its type from the operands beside it.
class Operand {
 public:
  using Value = std::variant<Expr, bool, Size, double, Tensor>;

  Operand(Expr x) : value_(std::move(x)) {}
  Operand(Size size) : value_(std::move(size)) {}
  Operand(Tensor tensor) : value_(std::move(tensor)) {}
  template <std::integral Int>
  Operand(Int value) : value_(Size(value)) {
    if constexpr (std::same_as<Int, bool>) value_ = value;
  }
  template <std::floating_point Float>
  Operand(Float value) : value_(static_cast<double>(value)) {}

  const Value& value() const { return value_; }

 private:
  Value value_;
};

/// While it lives, names the expressions that this thread builds. Errors and steps show the name.
class NameScope {
 public:
  explicit NameScope(std::string name);
  ~NameScope();
  NameScope(const NameScope&) = delete;
  NameScope& operator=(const NameScope&) = delete;

 private:
  std::string outer_;
};

}  // namespace FALTUNG_API faltung
