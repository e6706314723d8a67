// The operators that compute on quantised values: ONNX's own, and those that ONNX Runtime's
// quantiser writes beside them.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/integer_product.h"
#include "functions/matmul.h"
#include "functions/promote.h"
#include "functions/quantize.h"
#include "onnx/operators.h"
#include "onnx/operators/inputs.h"
#include "onnx/operators/quantize.h"
#include "ops/matmul.h"

namespace faltung::onnx {
namespace {

/// 8-bit values and their zero points.
struct Codes {
  Expr values, zero;

  static Codes of(Call& in, std::size_t i, std::size_t zero_input) {
    const Expr values = in[i];
    const Expr zero = in.has(zero_input) ? settled(in[zero_input]) : zeros({}, values.dtype());
    if (!is_8_bit(values.dtype()) || zero.dtype() != values.dtype()) {
      fail<ModelError>("input {} is {} and its zero point {}, but both must be int8 or both uint8",
                       i, values, zero);
    }
    return {values, zero};
  }
};

Expr scale_of(Call& in, std::size_t i) { return settled(floats(in, i).astype(DType::float32)); }

Expr scalar(const Expr& x, std::string_view what) {
  if (x.ndim() > 0) fail<ShapeError>("{} is {}, but must be one number", what, x);
  return x;
}

/// The value at input i, whose scale and zero point follow it.
Expr real_input(Call& in, std::size_t i) {
  const auto [values, zero] = Codes::of(in, i, i + 2);
  return make(Dequantize{},
              {values, scalar(scale_of(in, i + 1), "a scale"), scalar(zero, "a zero point")});
}

/// y, quantised by the scale at input i and the zero point after it.
Expr quantized_output(Call& in, const Expr& y, std::size_t i, DType otherwise) {
  const Expr zero = in.has(i + 1) ? settled(in[i + 1]) : zeros({}, otherwise);
  if (!is_8_bit(zero.dtype()))
    fail<ModelError>("the result's zero point is {}, but must be int8 or uint8", zero);
  return make(Quantize{}, {y, scalar(scale_of(in, i), "the result's scale"),
                           scalar(zero, "the result's zero point")});
}

/// One value, or one for each position of an axis of x, shaped to broadcast against it.
Expr along(const Expr& values, const Expr& x, int axis, const std::string& what) {
  if (values.ndim() == 0) return values;
  Shape line(x.ndim(), 1);
  line[axis] = x.shape(axis);
  return expect_shape(values, {x.shape(axis)}, what).reshape(line);
}

Expr conv_sums(Call& in, const Codes& x, const Codes& w) {
  // The float operator reads the attributes and checks the shapes.
  const Expr model =
      in.delegate("Conv", 11, {x.values.astype(DType::float32), w.values.astype(DType::float32)});
  const Expr weights = centred_weights(w.values, along(w.zero, w.values, 0, "w's zero point"));
  return integer_product(model.node().op, x.values, scalar(x.zero, "x's zero point"), weights);
}

Expr linear_conv(Call& in) {
  // Only ONNX Runtime's own form of it has this attribute.
  const bool is_last = in.flag("channels_last");
  Codes x = Codes::of(in, 0, 2);
  if (is_last) x.values = moveaxis(x.values, -1, 1);
  Expr sums = conv_sums(in, x, Codes::of(in, 3, 5));
  if (const Expr bias = in.optional(8)) {
    if (bias.dtype() != DType::int32) fail<ModelError>("the bias is {}, but must be int32", bias);
    sums = sums + per_channel(bias, sums, "the bias");
  }
  const Expr scales =
      scalar(scale_of(in, 1), "x's scale") * along(scale_of(in, 4), sums, 1, "w's scale");
  const Expr y = quantized_output(in, sums.astype(DType::float32) * scales, 6, DType::uint8);
  return is_last ? moveaxis(y, 1, -1) : y;
}

/// A vector of scales or zero points for the first factor has one for each row.
Expr for_rows(const Expr& values) { return values.ndim() == 1 ? expand_dims(values, {1}) : values; }

Expr matmul_sums(const Codes& a, const Codes& b) {
  const auto check = [](const Expr& zero, const Expr& factor, int summed) {
    if (zero.ndim() > 0 &&
        (factor.ndim() < 2 || (zero.ndim() >= -summed && zero.shape(summed) != 1)))
      fail<ShapeError>("the zero point {} of {} varies within a sum", zero, factor);
    broadcast_to(zero, factor.shape());
  };
  check(for_rows(a.zero), a.values, -1);
  check(b.zero, b.values, -2);
  const Expr w = centred_weights(b.values, b.zero);
  const Expr zero = a.zero.ndim() == 0 ? a.zero : zeros({}, a.zero.dtype());
  const Expr sums = matmul_by(a.values, w, [&](const Expr& left, const Expr& right) {
    return integer_product(make_op(Matmul{}), left, zero, right);
  });
  if (a.zero.ndim() == 0) return sums;
  const Expr totals =
      sum(w.astype(DType::int32), {.axis = w.ndim() > 1 ? -2 : 0, .keepdims = true});
  const Expr excess = for_rows(a.zero).astype(DType::int32) * totals;
  return sums - (w.ndim() > 1 ? excess : squeeze(excess, -1));
}

/// The sums times the scales of their two factors.
Expr rescaled(const Expr& sums, const Expr& a_scale, const Expr& b_scale) {
  return sums.astype(DType::float32) * broadcast_to(for_rows(a_scale) * b_scale, sums.shape());
}

/// With floats of 8 bits on either side, the product is one of floats.
Value float_matmul(Call& in) {
  const auto real = [&](std::size_t i) { return in[i].astype(DType::float32); };
  const Expr a = (real(0) - for_rows(real(2))) * for_rows(real(1));
  const Expr y = matmul(a, (real(3) - real(5)) * real(4));
  const NarrowType* narrow = in.value(7).narrow();
  if (narrow == nullptr) return quantized_output(in, y, 6, DType::uint8);
  return Value(narrow->round(y / real(6) + real(7), true)).as_narrow(narrow);
}

Value linear_matmul(Call& in) {
  const auto is_narrow = [&](std::size_t i) {
    return in.has(i) && in.value(i).narrow() != nullptr;
  };
  if (is_narrow(0) || is_narrow(3) || is_narrow(7)) return float_matmul(in);
  const Expr sums = matmul_sums(Codes::of(in, 0, 2), Codes::of(in, 3, 5));
  return quantized_output(in, rescaled(sums, scale_of(in, 1), scale_of(in, 4)), 6, DType::uint8);
}

Expr linear_gemm(Call& in) {
  const auto matrix = [&](std::size_t i, const std::string& transposed) {
    Codes x = Codes::of(in, i, i + 2);
    if (x.values.ndim() != 2) fail<ShapeError>("input {} is {}, but must be a matrix", i, x.values);
    if (in.flag(transposed)) x.values = x.values.transpose();
    return x;
  };
  Expr sums = matmul_sums(matrix(0, "transA"), matrix(3, "transB"));
  if (const Expr c = in.optional(6)) {
    if (c.dtype() != DType::int32) fail<ModelError>("C is {}, but must be int32", c);
    sums = sums + broadcast_to(c, sums.shape());
  }
  const Expr y = rescaled(sums, scale_of(in, 1) * in.real("alpha", 1), scale_of(in, 4));
  return in.has(7) ? quantized_output(in, y, 7, in[0].dtype()) : y;
}

Expr with_bias(Call& in, const Expr& y, std::size_t i) {
  return in.has(i) ? y + broadcast_to(floats(in, i), y.shape()) : y;
}

Expr matmul_to_float(Call& in) {
  const Expr sums = matmul_sums(Codes::of(in, 0, 4), Codes::of(in, 1, 5));
  return with_bias(in, rescaled(sums, scale_of(in, 2), scale_of(in, 3)), 6);
}

Expr dynamic_matmul(Call& in) {
  const auto [a, scale, zero] = quantize_dynamically(floats(in, 0).astype(DType::float32));
  return with_bias(
      in, rescaled(matmul_sums({a, zero}, Codes::of(in, 1, 3)), scale, scale_of(in, 2)), 4);
}

/// The float operator between dequantising `count` inputs and quantising its result.
Operator::Convert in_floats(const std::string& op, std::size_t count) {
  return [=](Call& in) {
    std::vector<Expr> inputs;
    for (std::size_t i = 0; i < count; ++i) inputs.push_back(real_input(in, 3 * i));
    const bool is_last = op.ends_with("Pool") && in.flag("channels_last");
    if (is_last) inputs[0] = moveaxis(inputs[0], -1, 1);
    const Expr y = in.delegate(op, op == "Softmax" ? in.get<Int>("opset") : 13, inputs);
    const Expr q = quantized_output(in, y, 3 * count, in[0].dtype());
    return is_last ? moveaxis(q, 1, -1) : q;
  };
}

Expr linear_concat(Call& in) {
  std::vector<Expr> parts;
  for (std::size_t i = 2; i < in.input_count(); i += 3) parts.push_back(real_input(in, i));
  return quantized_output(in, in.delegate("Concat", 13, parts), 0, DType::uint8);
}

Expr linear_where(Call& in) {
  return quantized_output(in, where(in[0], real_input(in, 1), real_input(in, 4)), 7, DType::uint8);
}

}  // namespace

Operators integer_operators() {
  return {
      {"ConvInteger", 10, "s",
       [](Call& in) { return conv_sums(in, Codes::of(in, 0, 2), Codes::of(in, 1, 3)); }},
      {"MatMulInteger", 10, "s",
       [](Call& in) { return matmul_sums(Codes::of(in, 0, 2), Codes::of(in, 1, 3)); }},
      {"QLinearConv", 10, "s", linear_conv},
      {"QLinearMatMul", 10, "s", linear_matmul},
      {"com.microsoft.DynamicQuantizeMatMul", 1, "-s", dynamic_matmul},
      {"com.microsoft.MatMulIntegerToFloat", 1, "s", matmul_to_float},
      {"com.microsoft.QGemm", 1, "s", linear_gemm},
      {"com.microsoft.QLinearAdd", 1, "s", in_floats("Add", 2)},
      {"com.microsoft.QLinearAveragePool", 1, "s", in_floats("AveragePool", 1)},
      {"com.microsoft.QLinearConcat", 1, "s", linear_concat},
      {"com.microsoft.QLinearConv", 1, "s", linear_conv},
      {"com.microsoft.QLinearGlobalAveragePool", 1, "s", in_floats("GlobalAveragePool", 1)},
      {"com.microsoft.QLinearLeakyRelu", 1, "s", in_floats("LeakyRelu", 1)},
      {"com.microsoft.QLinearMul", 1, "s", in_floats("Mul", 2)},
      {"com.microsoft.QLinearReduceMean", 1, "s", in_floats("ReduceMean", 1)},
      {"com.microsoft.QLinearSigmoid", 1, "s", in_floats("Sigmoid", 1)},
      {"com.microsoft.QLinearSoftmax", 1, "s", in_floats("Softmax", 1)},
      {"com.microsoft.QLinearWhere", 1, "s", linear_where},
  };
}

}  // namespace faltung::onnx
