#include "onnx/value.h"

#include <faltung/array.h>

#include <algorithm>

#include "ops/leaves.h"

namespace faltung::onnx {

bool HostArray::suits(DType dtype, const Shape& shape) {
  return (dtype == DType::int64 || dtype == DType::int32 || dtype == DType::boolean) &&
         std::ranges::all_of(shape, &Size::known) &&
         provably_less(element_count(shape), kMostElements + 1);
}

HostArray HostArray::generate(DType dtype, const Extents& shape,
                              const std::function<Size(Extents index)>& element) {
  HostArray array{dtype, shape, {}};
  for_each_index(shape, [&](const Extents& index) { array.elements.push_back(element(index)); });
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
  Value value = make(Constant{tensor});
  if (HostArray::suits(tensor.dtype(), value.shape())) {
    const Tensor wide = tensor.astype(DType::int64);
    const std::span<const Int> elements = wide.values<Int>();
    value.host_ = std::make_shared<const HostArray>(
        HostArray{tensor.dtype(), tensor.shape(), {elements.begin(), elements.end()}});
  }
  return value;
}

Value Value::unrounded(const Expr& float32, DType dtype) {
  Value value = float32.astype(dtype);
  value.unrounded_ = float32;
  return value;
}

Value Value::of_sequence(Sequence elements) {
  Value value;
  value.sequence_ = std::make_shared<const Sequence>(std::move(elements));
  return value;
}

Value Value::nothing() {
  Value value = of_sequence({});
  value.is_nothing_ = true;
  return value;
}

Value Value::as_narrow(const NarrowType* type) const {
  Value value = *this;
  value.narrow_ = type;
  return value;
}

void Value::add_expressions(std::vector<Expr>& all) const {
  if (expr_) all.push_back(unrounded_ ? unrounded_ : expr_);
  if (!sequence_) return;
  for (const Value& element : *sequence_) element.add_expressions(all);
}

Value Value::widened() const {
  if (!is_float(dtype()) || is_computed(dtype())) return *this;
  return unrounded_ ? unrounded_ : expr_.astype(DType::float32);
}

Expr Value::expr() const {
  if (expr_) return expr_;
  if (sequence_) fail<ModelError>("a sequence stands where a tensor must");
  if (std::ranges::all_of(host_->elements, is_constant)) {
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
