#include "onnx/constants.h"

#include "graph/walk.h"
#include "ops/leaves.h"
#include "runtime/reference.h"

namespace faltung::onnx {

Tensor constant_value(const Expr& x) {
  for (const Expr& y : topological_order({x})) {
    if (as<Input>(y) || as<State>(y)) return {};
  }
  // Rounded at each step, as a device would: floor(10 * 0.7f) is 7, but 6 in float64.
  const auto round = [](const Expr& y, Tensor& value) {
    value = value.astype(y.dtype()).astype(value.dtype());
  };
  return evaluate({x}, {}, {}, round)[0].astype(x.dtype());
}

}  // namespace faltung::onnx
