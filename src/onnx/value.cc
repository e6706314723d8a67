#include "onnx/value.h"

#include <faltung/array.h>

#include <algorithm>

namespace faltung::onnx {

bool HostArray::suits(DType dtype, const Shape& shape) {
  return (dtype == DType::int64 || dtype == DType::int32 || dtype == DType::boolean) &&
         std::ranges::all_of(shape, &Size::known) && element_count(shape).value() <= kMostElements;
}

HostArray HostArray::generate(DType dtype, const Extents& shape,
                              const std::function<Size(Extents index)>& element) {
  HostArray array{dtype, shape, {}};
  Extents index(shape.size(), 0);
  for (Int left = element_count(to_shape(shape)).value(); left > 0; --left) {
    array.elements.push_back(element(index));
    for (std::size_t axis = shape.size(); axis-- > 0 && ++index[axis] == shape[axis];) {
      index[axis] = 0;
    }
  }
  return array;
}

const Size& HostArray::at(const Extents& index) const {
  const std::size_t skipped = index.size() - shape.size();
  Int flat = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) flat = flat * shape[axis] + index[skipped + axis];
  }
  return elements[flat];
}

Value Value::constant(const Tensor& tensor) {
  Value value = faltung::constant(tensor);
  if (HostArray::suits(tensor.dtype(), value.shape())) {
    const Tensor wide = tensor.astype(DType::int64);
    const std::span<const Int> elements = wide.values<Int>();
    value.host_ = std::make_shared<const HostArray>(
        HostArray{tensor.dtype(), tensor.shape(), {elements.begin(), elements.end()}});
  }
  return value;
}

Expr Value::expr() const {
  if (expr_) return expr_;
  if (std::ranges::all_of(host_->elements, &Size::known)) {
    return faltung::constant(
        Tensor::from(to_extents(host_->elements), host_->shape).astype(dtype()));
  }
  std::vector<Expr> elements;
  elements.reserve(host_->elements.size());
  for (const Size& size : host_->elements) elements.push_back(full({1}, size, dtype()));
  return concat(elements).reshape(shape());
}

Value Value::reshaped(const std::function<Expr(const Expr&)>& reshape) const {
  Expr result = reshape(expr());
  if (!host_ || !HostArray::suits(dtype(), result.shape())) return result;
  return HostArray{dtype(), to_extents(result.shape()), host_->elements};
}

}  // namespace faltung::onnx
