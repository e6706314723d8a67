#include "onnx/operators/inputs.h"

#include <faltung/array.h>
#include <faltung/elementwise.h>

namespace faltung::onnx {

bool is_given(Call& in, std::size_t i) { return in.has(i) && element_count(in[i].shape()) != 0; }

Size one_size(Call& in, std::size_t i) {
  const Shape given = in.sizes(i);
  if (given.size() != 1) fail<ModelError>("input {} is {}, but must be one number", i, given);
  return given[0];
}

Int one_integer(Call& in, const Value& x, std::string_view what) {
  if (is_float(x.dtype()) || element_count(x.shape()) != 1) {
    fail<ShapeError>("{} is {}, but must be one integer or bool", what, x.expr());
  }
  return in.evaluate(x.expr()).astype(DType::int64).values<Int>()[0];
}

double one_real(Call& in, std::size_t i) {
  return in.evaluate(one_element(in, i)).astype(DType::float64).values<double>()[0];
}

Expr one_element(Call& in, std::size_t i) {
  const Size count = element_count(in[i].shape());
  if (count.known() && count != 1) {
    fail<ModelError>("input {} is {}, but must be one number", i, in[i]);
  }
  return in[i].reshape({});
}

Expr floats(Call& in, std::size_t i) {
  if (!is_float(in[i].dtype())) fail<ModelError>("input {} is {}, but must be floats", i, in[i]);
  return in[i];
}

Expr integers(Call& in, std::size_t i) {
  if (in[i].dtype() != DType::int64 && in[i].dtype() != DType::int32) {
    fail<ModelError>("input {} is {}, but must be int32 or int64", i, in[i]);
  }
  return in[i].astype(DType::int64);
}

Int positive(Call& in, const std::string& name) {
  const Int value = in.get<Int>(name);
  if (value < 1) fail<ModelError>("{} is {}, but must be at least 1", name, value);
  return value;
}

Extents list(Call& in, const std::string& name, std::size_t count, Int least) {
  Extents values = in.find<Extents>(name).value_or(Extents());
  // Some converters write an empty list for the default.
  if (values.empty()) values.assign(count, least);
  if (values.size() != count || std::ranges::any_of(values, [=](Int x) { return x < least; })) {
    fail<ModelError>("{} is {}, but must have {} entries of at least {}", name, values, count,
                     least);
  }
  return values;
}

Expr from_zero(const Expr& indices, const Size& size) {
  return where(less(indices, 0), minimum(indices, -1 - size), indices);
}

std::vector<Expr> unravel(Expr flat, const Shape& shape) {
  std::vector<Expr> indices(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    indices[axis] = axis == 0 ? flat : remainder(flat, shape[axis]);
    flat = floor_divide(flat, shape[axis]);
  }
  return indices;
}

Expr counting(const Size& count, int axis, int ndim) {
  Shape line(ndim, 1);
  line[axis] = count;
  return arange(count).reshape(line);
}

Expr with_axes(Call& in, std::size_t i, int ndim) {
  if (in[i].ndim() != ndim)
    fail<ShapeError>("input {} is {}, but must have {} axes", i, in[i], ndim);
  return in[i];
}

void require_channels(const Expr& x) {
  if (x.ndim() < 2) fail<ShapeError>("x is {}, but must be (N, C, ...)", x);
}

}  // namespace faltung::onnx
