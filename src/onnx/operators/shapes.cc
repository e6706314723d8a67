// Reading, making and changing shapes.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include <algorithm>

#include "onnx/constants.h"
#include "onnx/limits.h"
#include "onnx/operators.h"

namespace faltung::onnx {
namespace {

HostArray shape_of(Call& in) {
  const Shape shape = in.value(0).shape();
  const Int ndim = std::ssize(shape);
  const auto position = [&](const std::string& name, Int otherwise) {
    const Int given = in.integer(name, otherwise);
    return std::clamp<Int>(given < 0 ? given + ndim : given, 0, ndim);
  };
  const Int start = position("start", 0);
  const Int end = std::max(start, position("end", ndim));
  return {DType::int64, {end - start}, {shape.begin() + start, shape.begin() + end}};
}

HostArray size_of(Call& in) { return {DType::int64, {}, {element_count(in.value(0).shape())}}; }

Value reshape(Call& in) {
  const Shape old = in.value(0).shape();
  Shape shape = in.sizes(1);
  const bool zero_copies = !in.flag("allowzero");
  for (std::size_t i = 0; i < shape.size() && zero_copies; ++i) {
    if (shape[i] != 0) continue;
    if (i >= old.size()) fail<ShapeError>("{} copies axis {}, which {} lacks", shape, i, old);
    shape[i] = old[i];
  }
  return in.value(0).reshaped([&](const Expr& x) { return x.reshape(shape); });
}

Value flatten(Call& in) {
  const Int axis = in.integer("axis", 1);
  return in.value(0).reshaped([&](const Expr& x) {
    const Shape& shape = x.shape();
    const auto cut = shape.begin() + (axis == x.ndim() ? axis : to_axis(axis, x.ndim()));
    return x.reshape({element_count({shape.begin(), cut}), element_count({cut, shape.end()})});
  });
}

Value remove_axes(Call& in) {
  const std::optional<Shape> axes = in.moved_to_input("axes", 13, 1);
  return in.value(0).reshaped([&](const Expr& x) {
    if (axes) return squeeze(x, to_axes(*axes, x.ndim()));
    if (!std::ranges::all_of(x.shape(), &Size::known)) {
      fail<ShapeError>("without axes, it needs to know which sizes of {} are 1", x);
    }
    return squeeze(x);
  });
}

Value add_axes(Call& in) {
  const Shape axes = Call::required(in.moved_to_input("axes", 13, 1), "axes");
  check_limits(Shape(axes.size(), 1));
  return in.value(0).reshaped([&](const Expr& x) {
    return expand_dims(x, to_axes(axes, x.ndim() + static_cast<int>(axes.size())));
  });
}

Value transpose(Call& in) {
  const Value& x = in.value(0);
  Extents reversed;
  for (int axis = x.ndim(); axis-- > 0;) reversed.push_back(axis);
  const Extents given = in.find<Extents>("perm").value_or(Extents());
  const Axes order = to_axes(to_shape(given.empty() ? reversed : given), x.ndim());
  if (std::ssize(order) != x.ndim()) {
    fail<ShapeError>("perm has {} axes, but the input is {}", order.size(), x.expr());
  }
  Expr y = x.expr().transpose(order);
  if (x.host() == nullptr) return y;
  return HostArray::generate(x.dtype(), to_extents(y.shape()), [&](const Extents& index) {
    Extents source = index;
    for (std::size_t i = 0; i < order.size(); ++i) source[order[i]] = index[i];
    return x.host()->at(source);
  });
}

Value broadcast(const Value& x, const Shape& shape) {
  Expr y = broadcast_to(x.expr(), shape);
  if (x.host() == nullptr || !HostArray::suits(x.dtype(), shape)) return y;
  return HostArray::generate(x.dtype(), to_extents(shape),
                             [&](const Extents& index) { return x.host()->at(index); });
}

Value expand(Call& in) {
  const Shape own = in.value(0).shape();
  Shape shape = in.sizes(1);
  if (shape.size() < own.size()) shape.insert(shape.begin(), own.size() - shape.size(), 1);
  for (std::size_t i = 1; i <= own.size(); ++i) {
    if (shape[shape.size() - i] == 1) shape[shape.size() - i] = own[own.size() - i];
  }
  return broadcast(in.value(0), shape);
}

Value constant_of_shape(Call& in) {
  const std::optional<StoredTensor> given = in.find<StoredTensor>("value");
  const Tensor element = given ? (*given)().reshape({}) : Tensor::zeros(DType::float32, {});
  return broadcast(Value::constant(element), in.sizes(0))
      .as_narrow(given ? given->narrow : nullptr);
}

Expr range(Call& in) {
  in.accept("stash_type");  // float16 is computed as float32 anyway.
  const DType dtype = in.value(0).dtype();
  Shape whole;
  for (std::size_t i = 0; i < 3; ++i) {
    if (element_count(in[i].shape()) != 1 || in[i].dtype() != dtype) {
      fail<ShapeError>("input {} is {}, but must be one {}", i, in[i], dtype);
    }
    if (const auto given = is_float(dtype) ? size_values(in[i]) : in.sizes(i)) {
      whole.push_back(given->front());
    }
  }
  if (whole.size() == 3) return arange(whole[0], whole[1], whole[2].value()).astype(dtype);

  const Expr start = in[0].reshape({});
  const Expr step = in[2].reshape({});
  const Tensor length = in.evaluate(ceil((in[1].reshape({}) - start) / step));
  const double count = length.astype(DType::float64).values<double>()[0];
  if (!(count <= kMostElements)) fail<ShapeError>("the range has {} elements", count);
  return start + arange(static_cast<Int>(std::max(count, 0.0))).astype(dtype) * step;
}

}  // namespace

Operators shape_operators() {
  return {
      // take_weights replaces every well-formed Constant when the file is loaded.
      {"Constant", 1, "-", [](Call&) -> Value { fail<ModelError>("it must have one output"); }},
      {"ConstantOfShape", 9, "s", constant_of_shape},
      {"Range", 11, "s", range},
      {"Identity", 1, "o", [](Call& in) { return in.any(0); }},
      {"Shape", 1, "-", shape_of},
      {"Size", 1, "-", size_of},
      {"Reshape", 5, "os", reshape},
      {"Flatten", 1, "o", flatten},
      {"Squeeze", 1, "os", remove_axes},
      {"Unsqueeze", 1, "os", add_axes},
      {"Transpose", 1, "o", transpose},
      {"Expand", 8, "os", expand},
  };
}

}  // namespace faltung::onnx
