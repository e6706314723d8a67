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

/// An expression, a host array, or a stored constant that is both.
class Value {
 public:
  Value(Expr expr) : expr_(std::move(expr)) {}
  Value(HostArray array) : host_(std::make_shared<const HostArray>(std::move(array))) {}
  static Value constant(const Tensor& tensor);

  DType dtype() const { return host_ ? host_->dtype : expr_.dtype(); }
  Shape shape() const { return host_ ? to_shape(host_->shape) : expr_.shape(); }
  int ndim() const { return static_cast<int>(shape().size()); }
  /// Null unless the value is on the host.
  const HostArray* host() const { return host_.get(); }
  /// The value in the graph.
  Expr expr() const;

  /// Applies a function that only changes an expression's shape. A host array stays one.
  Value reshaped(const std::function<Expr(const Expr&)>& reshape) const;

 private:
  Expr expr_;
  std::shared_ptr<const HostArray> host_;
};

using Values = std::map<std::string, Value>;

}  // namespace faltung::onnx
