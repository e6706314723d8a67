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

/// The axis of x that a vector of scales runs along. Some quantisers name a wrong one, or none, for
/// a bias or a transposed weight. That is mended if only one axis has the length.
int scaled_axis(const Expr& x, Int given, const Size& length) {
  const bool exists = given >= -x.ndim() && given < x.ndim();
  if ((!exists || provably_differ(x.shape(static_cast<int>(given)), length)) &&
      std::ranges::count(x.shape(), length) == 1)
    return static_cast<int>(std::ranges::find(x.shape(), length) - x.shape().begin());
  return to_axis(given, x.ndim());
}

/// The scales or zero points, for the whole tensor, an axis or blocks, to broadcast against x.
Expr spread(Call& in, std::size_t i, DType dtype) {
  const Expr x = in[0];
  if (!in.has(i)) return zeros({}, dtype);
  const Expr values = settled(in[i].astype(dtype));
  const Int given_axis = in.integer("axis", 1);
  const Int block = in.opset() < 21 ? 0 : in.integer("block_size", 0);
  if (block < 0) fail<ModelError>("block_size is {}", block);
  if (values.ndim() == 0) return values;
  const int axis =
      block == 0 ? scaled_axis(x, given_axis, values.shape(0)) : to_axis(given_axis, x.ndim());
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

Value quantize(Call& in) {
  const Expr zero = in.optional(2);
  const std::optional<DType> named = named_type(in, "output_dtype", 21);
  const DType dtype = named.value_or(zero ? zero.dtype() : DType::uint8);
  const NarrowType* narrow = zero ? in.value(2).narrow() : nullptr;
  const NarrowType* asked = named ? NarrowType::find(in.integer("output_dtype", 0)) : narrow;
  const ElementType& type = type_info(dtype);
  if ((asked == nullptr && (type.is_float() || dtype == DType::boolean || type.bytes > 2)) ||
      (zero && (zero.dtype() != dtype || asked != narrow))) {
    fail<ModelError>(
        "the result and the zero point must have one type, of integers of up to 16 bits or of "
        "floats of up to 8");
  }
  const bool saturate = in.flag("saturate", true);
  const DType precision = real_type(named_type(in, "precision", 23).value_or(in[1].dtype()));
  const Expr x = in[0].astype(precision);
  const Expr scale = spread(in, 1, precision);
  if (type.is_float()) {
    const Expr scaled = (x / scale).astype(dtype);
    return Value(asked->round(zero ? scaled + spread(in, 2, dtype) : scaled, saturate))
        .as_narrow(asked);
  }
  const Expr y = make(Quantize{}, {x, scale, spread(in, 2, dtype)});
  if (asked == nullptr) return y;
  return Value(clip(y, static_cast<Int>(asked->lowest()), static_cast<Int>(asked->highest())))
      .as_narrow(asked);
}

Expr dequantize(Call& in) {
  const Expr x = in[0];
  if ((is_float(x.dtype()) && in.value(0).narrow() == nullptr) ||
      (in.has(2) && in[2].dtype() != x.dtype())) {
    fail<ModelError>(
        "x is {}, but it and the zero point must be integers, or floats of up to 8 bits, of one "
        "type",
        x);
  }
  const DType dtype = named_type(in, "output_dtype", 23).value_or(floats(in, 1).dtype());
  if (!is_float(dtype)) fail<ModelError>("output_dtype is {}, but must be a float type", dtype);
  const Expr scale = spread(in, 1, compute_type(dtype));
  const Expr zero = spread(in, 2, x.dtype());
  if (is_float(x.dtype())) return ((x - zero).astype(scale.dtype()) * scale).astype(dtype);
  const Expr y = make(Dequantize{}, {x, scale, zero});
  return (in.training() ? with_straight_through(y) : y).astype(dtype);
}

Outputs dynamic_quantize(Call& in) {
  if (in[0].dtype() != DType::float32) fail<ModelError>("x is {}, but must be float32", in[0]);
  const auto [y, scale, zero] = quantize_dynamically(in[0]);
  return {y, scale, zero};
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
      {"com.microsoft.QuantizeLinear", 1, "os", quantize},
      {"com.microsoft.DequantizeLinear", 1, "os", dequantize},
  };
}

}  // namespace faltung::onnx
