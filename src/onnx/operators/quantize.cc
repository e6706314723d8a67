// The operators that turn floats into integers, and back.
#include "onnx/operators/quantize.h"

#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/promote.h"
#include "functions/quantize.h"
#include "onnx/constants.h"
#include "onnx/operators.h"
#include "onnx/operators/inputs.h"
#include "ops/leaves.h"

namespace faltung::onnx {
namespace {

/// The type that an attribute names, which the operator has from opset `since` on.
std::optional<DType> named_type(Call& in, const std::string& name, Int since) {
  const Int number = in.opset() < since ? 0 : in.integer(name, 0);
  return number == 0 ? std::nullopt : std::optional(element_type(number));
}

/// The scales or zero points, for the whole tensor, an axis or blocks, to broadcast against x.
Expr spread(Call& in, std::size_t i, DType dtype) {
  const Expr x = in[0];
  if (!in.has(i)) return zeros({}, dtype);
  const Expr values = settled(in[i].astype(dtype));
  const Int given_axis = in.opset() < 13 ? 1 : in.integer("axis", 1);
  const Int block = in.opset() < 21 ? 0 : in.integer("block_size", 0);
  if (block < 0) fail<ModelError>("block_size is {}", block);
  if (in.opset() < 13 || values.ndim() == 0) {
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
  return make(Quantize{},
              {in[0].astype(precision), spread(in, 1, precision), spread(in, 2, dtype)});
}

Expr dequantize(Call& in) {
  const Expr x = in[0];
  if (is_float(x.dtype()) || (in.has(2) && in[2].dtype() != x.dtype())) {
    fail<ModelError>("x is {}, but it and the zero point must be integers of one type", x);
  }
  const DType dtype = named_type(in, "output_dtype", 23).value_or(floats(in, 1).dtype());
  if (!is_float(dtype)) fail<ModelError>("output_dtype is {}, but must be a float type", dtype);
  const Expr y =
      make(Dequantize{}, {x, spread(in, 1, compute_type(dtype)), spread(in, 2, x.dtype())});
  return (in.training() != nullptr ? with_straight_through(y) : y).astype(dtype);
}

Outputs dynamic_quantize(Call& in) {
  if (in[0].dtype() != DType::float32) fail<ModelError>("x is {}, but must be float32", in[0]);
  const auto [y, scale, zero] = quantize_dynamically(in[0]);
  return {y, scale, zero};
}

/// ONNX Runtime's own versions are those of opset 13, with more types.
Operator::Convert as_in_opset_13(const std::string& op) {
  return [op](Call& in) {
    std::vector<Expr> inputs;
    for (std::size_t i = 0; i < in.input_count(); ++i) inputs.push_back(in.optional(i));
    return in.delegate(op, 13, inputs);
  };
}

}  // namespace

Expr settled(const Expr& values) {
  const Tensor known = constant_value(values);
  if (!known) return element_count(values.shape()) == 1 ? values.reshape({}) : values;
  if (known.size() != 1) return as<Constant>(values) ? values : constant(known);
  // Equal literals merge, and so do the nodes that read them.
  const double value = known.astype(DType::float64).values<double>()[0];
  return is_float(values.dtype()) ? full({}, value, values.dtype())
                                  : full({}, static_cast<Int>(value), values.dtype());
}

std::array<Expr, 3> quantize_dynamically(const Expr& x) {
  const Expr values = is_empty(x) ? zeros({1}) : x;
  const Expr low = minimum(min(values), 0);
  const Expr range = maximum(max(values), 0) - low;
  const Expr scale = where(equal(range, 0), 1, range / 255);
  const Expr zero = make(Quantize{}, {-low, scale, zeros({}, DType::uint8)});
  return {make(Quantize{}, {x, scale, zero}), scale, zero};
}

Operators quantizing_operators() {
  return {
      {"QuantizeLinear", 10, "os", quantize},
      {"DequantizeLinear", 10, "os", dequantize},
      {"DynamicQuantizeLinear", 11, "-", dynamic_quantize},
      {"com.microsoft.QuantizeLinear", 1, "os", as_in_opset_13("QuantizeLinear")},
      {"com.microsoft.DequantizeLinear", 1, "os", as_in_opset_13("DequantizeLinear")},
  };
}

}  // namespace faltung::onnx
