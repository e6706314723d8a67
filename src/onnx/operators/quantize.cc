// Linear quantisation. What lies between a model's pairs of these is computed in floats.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/promote.h"
#include "onnx/operators.h"
#include "onnx/operators/inputs.h"

namespace faltung::onnx {
namespace {

/// The type that an attribute names, which the operator has from opset `since` on.
std::optional<DType> named_type(Call& in, const std::string& name, Int since) {
  const Int number = in.opset() < since ? 0 : in.integer(name, 0);
  return number == 0 ? std::nullopt : std::optional(element_type(number));
}

/// The scales or zero points, for the whole tensor, an axis or blocks, to broadcast against x.
Expr spread(Call& in, const Expr& values) {
  const Expr x = in[0];
  const Int given_axis = in.opset() < 13 ? 1 : in.integer("axis", 1);
  const Int block = in.opset() < 21 ? 0 : in.integer("block_size", 0);
  if (block < 0) fail<ModelError>("block_size is {}", block);
  if (in.opset() < 13 || (block == 0 && element_count(values.shape()) == 1)) {
    return values.reshape({});
  }
  const int axis = to_axis(given_axis, x.ndim());
  const Size& size = x.shape(axis);
  const std::string what = "the scale or the zero point";
  if (block == 0) {
    Shape line(x.ndim(), 1);
    line[axis] = size;
    return expect_shape(values, {size}, what).reshape(line);
  }
  Shape blocks = x.shape();
  blocks[axis] = -floor_divide(-size, block);
  return take(expect_shape(values, blocks, what), floor_divide(arange(size), block), axis);
}

Expr quantize(Call& in) {
  const Expr zero = in.optional(2);
  const DType dtype =
      named_type(in, "output_dtype", 21).value_or(zero ? zero.dtype() : DType::uint8);
  const ElementType& type = type_info(dtype);
  if (type.is_float() || dtype == DType::boolean || type.bytes > 2 ||
      (zero && zero.dtype() != dtype)) {
    fail<ModelError>("the result and the zero point must be integers of one type, of 8 or 16 bits");
  }
  if (in.opset() >= 19) in.accept("saturate");  // It concerns only 8-bit floats.
  const DType precision = real_type(named_type(in, "precision", 23).value_or(in[1].dtype()));
  Expr y = round(in[0].astype(precision) / spread(in, in[1]).astype(precision))
               .astype(compute_type(precision));
  if (zero) y = y + spread(in, zero);
  return clip(y, type.lowest(), static_cast<Int>(type.highest())).astype(dtype);
}

Expr dequantize(Call& in) {
  const Expr x = in[0];
  if (is_float(x.dtype()) || (in.has(2) && in[2].dtype() != x.dtype())) {
    fail<ModelError>("x is {}, but it and the zero point must be integers of one type", x);
  }
  const DType dtype = named_type(in, "output_dtype", 23).value_or(floats(in, 1).dtype());
  if (!is_float(dtype)) fail<ModelError>("output_dtype is {}, but must be a float type", dtype);
  Expr y = x.astype(compute_type(dtype));
  if (in.has(2)) y = y - spread(in, in[2]);
  return (y * spread(in, in[1]).astype(y.dtype())).astype(dtype);
}

}  // namespace

Operators quantizing_operators() {
  return {
      {"QuantizeLinear", 10, "-s", quantize},
      {"DequantizeLinear", 10, "-s", dequantize},
  };
}

}  // namespace faltung::onnx
