#include "onnx/operators/inputs.h"

#include <faltung/elementwise.h>

namespace faltung::onnx {

bool is_given(Call& in, std::size_t i) { return in.has(i) && element_count(in[i].shape()) != 0; }

Size one_size(Call& in, std::size_t i) {
  const Shape given = in.sizes(i);
  if (given.size() != 1) fail<ModelError>("input {} is {}, but must be one number", i, given);
  return given[0];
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

Expr from_zero(const Expr& indices, const Size& size) {
  return where(less(indices, 0), minimum(indices, -1 - size), indices);
}

void require_channels(const Expr& x) {
  if (x.ndim() < 2) fail<ShapeError>("x is {}, but must be (N, C, ...)", x);
}

}  // namespace faltung::onnx
