// The interpreter's values. Exporters compute shapes with ordinary operators, as in
// Reshape(x, Concat(Gather(Shape(x), [0]), [-1])). Such small integer arrays stay on the host as
// Sizes, so they never enter the graph, and they work before the sizes are known.
#pragma once

#include <faltung/expr.h>

#include "onnx/graph.h"

namespace faltung::onnx {

/// An int64, int32 or bool array that is known without running anything.
struct HostArray {
  /// Far more than any shape or list of pads has.
  static constexpr Int kMostElements = 256;

  DType dtype;
  Extents shape;
  std::vector<Size> elements;

  /// Whether an array of this type and shape belongs on the host.
  static bool suits(DType dtype, const Shape& shape);
  /// The array whose element at each index is `element(index)`.
  static HostArray generate(DType dtype, const Extents& shape,
                            const std::function<Size(Extents index)>& element);
  /// The element at `index`. Missing leading axes, and axes of size 1, broadcast.
  const Size& at(const Extents& index) const;
};

/// An expression, a host array, a stored constant that is both, or a sequence of those.
class Value {
 public:
  using Sequence = std::vector<Value>;

  Value(Expr expr) : expr_(std::move(expr)) {}
  Value(HostArray array) : host_(std::make_shared<const HostArray>(std::move(array))) {}
  /// It shares the tensor's memory.
  static Value constant(const Tensor& tensor);
  /// A 16-bit float that is only rounded where it leaves the arithmetic.
  static Value unrounded(const Expr& float32, DType dtype);
  static Value of_sequence(Sequence elements);
  /// An empty optional. One that is not empty is just its element.
  static Value nothing();

  /// Null unless the value is a sequence, which has no type, shape or expression.
  const Sequence* sequence() const { return sequence_.get(); }
  /// That counts as an empty sequence too.
  bool is_nothing() const { return is_nothing_; }
  /// The type that the file gives the value, if it is held in a wider one.
  const NarrowType* narrow() const { return narrow_; }
  Value as_narrow(const NarrowType* type) const;
  /// Adds the expressions that the value holds.
  void add_expressions(std::vector<Expr>& all) const;
  /// A 16-bit float as float32, and any other as it is.
  Value widened() const;

  DType dtype() const { return host_ ? host_->dtype : expr().dtype(); }
  Shape shape() const { return host_ ? to_shape(host_->shape) : expr().shape(); }
  int ndim() const { return static_cast<int>(shape().size()); }
  /// Null unless the value is on the host.
  const HostArray* host() const { return host_.get(); }
  /// The value in the graph.
  Expr expr() const;

  /// Applies a function that only changes an expression's shape. A host array stays one.
  Value reshaped(const std::function<Expr(const Expr&)>& reshape) const;

 private:
  Value() = default;

  Expr expr_;
  Expr unrounded_;
  std::shared_ptr<const Sequence> sequence_;
  std::shared_ptr<const HostArray> host_;
  const NarrowType* narrow_ = nullptr;
  bool is_nothing_ = false;
};

using Values = std::map<std::string, Value>;

}  // namespace faltung::onnx
