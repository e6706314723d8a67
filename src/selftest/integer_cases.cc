// Quantised layers, as an ONNX file in QDQ form describes them.
#include <faltung/array.h>
#include <faltung/conv.h>
#include <faltung/elementwise.h>
#include <faltung/network.h>

#include <cmath>

#include "functions/integer_product.h"
#include "functions/quantize.h"
#include "ops/matmul.h"
#include "selftest/cases.h"

namespace faltung {
namespace {

/// x, rounded to 8 bits that span `width`.
Expr in_8_bits(const Expr& x, double width = 6, Int zero = 128) {
  const Quantization steps{static_cast<float>(width / 255), zero};
  return steps.dequantize(steps.quantize(x));
}

/// With a scale for each position of an axis, which keeps a sum of `terms` near the size of one.
Expr integer_weights(Leaves& leaves, const Extents& shape, int axis, Int terms, Int zero = 0) {
  Extents line(shape.size(), 1);
  line[axis] = shape[axis];
  std::vector<float> scales;
  for (Int i = 0; i < shape[axis]; ++i)
    scales.push_back(static_cast<float>(static_cast<double>(3 + i % 3) / (250 * std::sqrt(terms))));
  return make(Dequantize{}, {leaves.weights(shape, DType::int8),
                             constant(Tensor::from(scales, line)), full({}, zero, DType::int8)});
}

Expr integer_layer(Leaves& leaves, const Expr& x, Int filters, Int taps,
                   const ConvOptions& options = {}) {
  const Int inputs = x.shape(1).value() / options.groups;
  const Expr w = integer_weights(leaves, {filters, inputs, taps, taps}, 0, inputs * taps * taps);
  return conv(x, w, leaves.weights({filters}), options);
}

Exprs dense_layers(Leaves& leaves) {
  const Expr x = in_8_bits(leaves.random({2, 3, 13, 19}));
  const Expr a = in_8_bits(relu(integer_layer(leaves, x, 20, 3, {.padding = 1})), 3, 0);
  const Expr b = in_8_bits(integer_layer(leaves, a, 75, 3, {.padding = 1}));
  const Expr c = in_8_bits(integer_layer(leaves, a, 75, 1), 5, 101);
  const Expr sum = in_8_bits(relu(b + c), 4, 0);
  return {integer_layer(leaves, sum, 6, 2, {.stride = 2, .dilation = 2, .groups = 3})};
}

Exprs mobile_layers(Leaves& leaves) {
  const Expr x = in_8_bits(leaves.random({2, 37, 9, 11}));
  const Expr a = in_8_bits(integer_layer(leaves, x, 37, 3, {.padding = 1, .groups = 37}));
  const Expr b = in_8_bits(silu(a), 3, 24);
  const Expr gate = in_8_bits(mean(b, {.axis = {2, 3}, .keepdims = true}), 2, 30);
  const Expr gated = in_8_bits(b * gate, 4, 40);
  return {
      in_8_bits(integer_layer(leaves, gated, 37, 5, {.stride = 2, .padding = 2, .groups = 37}))};
}

Exprs joined_layers(Leaves& leaves) {
  const Expr x = in_8_bits(leaves.random({1, 5, 8, 6}));
  const Exprs halves = split(in_8_bits(integer_layer(leaves, x, 38, 1)), 2, 1);
  const Expr pooled = in_8_bits(resize(max_pool(halves[0], 2), {.scale = {2}}));
  const Expr means =
      in_8_bits(avg_pool(halves[1], 3, {.stride = 1, .padding = 1, .count_include_pad = true}), 4);
  const Expr all = in_8_bits(concat({pooled, means, in_8_bits(halves[0] - halves[1], 9)}, 1));
  const Expr w = integer_weights(leaves, {57, 3, 3, 3}, 1, 128);
  return {in_8_bits(conv_transpose(all, w, Expr(), 0, {.stride = 2}))};
}

Exprs integer_matrices(Leaves& leaves) {
  const Expr x = in_8_bits(leaves.random({2, 7, 23}));
  const Expr y =
      in_8_bits(matmul(x, integer_weights(leaves, {23, 19}, 1, 23, -9)) + leaves.weights({19}));
  const Expr sums = integer_product(make_op(Matmul{}), leaves.random({5, 11}, DType::int8),
                                    full({}, -3, DType::int8), leaves.random({11, 3}, DType::int8));
  return {matmul(y, swapaxes(y, 1, 2)), sums};
}

Exprs scales_by_channel(Leaves& leaves) {
  const Expr x = leaves.random({3, 5, 21});
  Exprs results;
  for (const Extents& line : {Extents{1, 5, 1}, Extents{1, 1, 21}}) {
    for (const DType dtype : {DType::int8, DType::uint8}) {
      const Expr scales = abs(leaves.random(line)) / 50 + 0.01;
      const Expr zeros = leaves.random(line, dtype);
      results.push_back(make(Quantize{}, {x, scales, zeros}));
      results.push_back(make(Dequantize{}, {results.back(), scales, zeros}));
    }
  }
  return results;
}

}  // namespace

void add_integer_cases(std::vector<KernelCase>& cases) {
  cases.insert(cases.end(),
               {{"int8 convolutions, and a sum of two", dense_layers},
                {"int8 depthwise convolutions, an activation and a gate", mobile_layers},
                {"int8 pools, resize, concat and conv_transpose", joined_layers},
                {"int8 matrix products", integer_matrices},
                {"int8 scales for each channel", scales_by_channel}});
}

}  // namespace faltung
