// The fused operators that ONNX Runtime's optimiser writes. Each is taken apart, and Faltung's own
// passes fuse it again.
#include <faltung/array.h>
#include <faltung/elementwise.h>
#include <faltung/network.h>

#include <cmath>

#include "functions/promote.h"
#include "onnx/operators.h"
#include "onnx/operators/activations.h"
#include "onnx/operators/inputs.h"

namespace faltung::onnx {
namespace {

Expr plus(const Expr& x, const Expr& bias) { return bias ? x + broadcast_to(bias, x.shape()) : x; }

Expr fused_conv(Call& in) {
  const std::optional<std::string> name = in.find<std::string>("activation");
  const auto given =
      in.find<std::vector<float>>("activation_params").value_or(std::vector<float>());
  std::size_t taken = 0;
  const auto next = [&](const std::string& /*name*/, double otherwise) {
    return taken < given.size() ? given[taken++] : otherwise;
  };
  Expr y = plus(in.delegate("Conv", 11, {in[0], in[1], in.optional(2)}), in.optional(3));
  if (name != "Clip") return name ? activation(*name, next)(y) : y;
  const double low = next("min", -HUGE_VAL);
  return clip(y, low, next("max", HUGE_VAL));
}

Expr fused_gemm(Call& in) {
  const Activation f =
      activation(in.get<std::string>("activation"), [&](const std::string& name, double otherwise) {
        return in.real("activation_" + name, otherwise);
      });
  for (const char* unused : {"activation_alpha", "activation_beta", "activation_gamma"})
    in.accept(unused);
  return f(in.delegate("Gemm", 13, {in[0], in[1], in.optional(2)}));
}

Expr fused_matmul(Call& in) {
  const auto factor = [&](std::size_t i, const std::string& side) {
    Expr x = floats(in, i);
    if (in.flag("transBatch" + side) && x.ndim() > 2) x = moveaxis(x, 0, -2);
    return in.flag("trans" + side) && x.ndim() > 1 ? swapaxes(x, -1, -2) : x;
  };
  const double alpha = in.real("alpha", 1);
  const Expr y = matmul(factor(0, "A"), factor(1, "B"));
  return alpha == 1 ? y : y * alpha;
}

Expr fast_gelu(Call& in) { return tanh_gelu(plus(floats(in, 0), in.optional(1))); }

Expr quick_gelu(Call& in) {
  const double alpha = in.real("alpha", 1.702F);
  return alpha == 1 ? silu(floats(in, 0)) : floats(in, 0) * sigmoid(in[0] * alpha);
}

Expr bias_split_gelu(Call& in) {
  const std::vector<Expr> halves = split(plus(floats(in, 0), in[1]), 2, -1);
  return halves[0] * gelu(halves[1]);
}

Outputs skip_layer_normalization(Call& in) {
  const Expr x = plus(floats(in, 0), in.optional(4)) + broadcast_to(in[1], in[0].shape());
  const double epsilon = in.real("epsilon", 1e-12F);
  const Expr spread = var(x, {.axis = -1, .keepdims = true});
  return {layer_norm(x, in[2], in.optional(3), {.epsilon = epsilon}),
          mean(x, {.axis = -1, .keepdims = true}), 1 / sqrt(spread + epsilon), x};
}

Outputs skip_rms_normalization(Call& in) {
  const Expr x = plus(floats(in, 0), in.optional(3)) + broadcast_to(in[1], in[0].shape());
  const Expr factor =
      1 / sqrt(mean(square(x), {.axis = -1, .keepdims = true}) + in.real("epsilon", 1e-12F));
  return {x * factor * in[2], zeros_like(factor), factor, x};
}

Outputs embed_layer_normalization(Call& in) {
  const Expr ids = with_axes(in, 0, 2);
  const auto rows = [&](std::size_t table, const Expr& indices) {
    return take(in[table], from_zero(indices, with_axes(in, table, 2).shape(0)), 0);
  };
  Expr x = rows(2, integers(in, 0)) + rows(3, in.has(8) ? integers(in, 8) : arange(ids.shape(1)));
  if (in.has(1)) x = x + rows(4, integers(in, 1));
  in.accept("mask_index_type");
  const Expr lengths = in.has(7) ? sum(equal(in[7], 1), {.axis = 1}) : zeros({ids.shape(0)});
  return {layer_norm(x, in[5], in[6], {.epsilon = in.real("epsilon", 1e-12F)}),
          lengths.astype(DType::int32), x};
}

/// GroupNorm and SkipGroupNorm. The second result is the norm's input.
Outputs group_norm_operator(Call& in) {
  const bool is_last = in.flag("channels_last", true);
  const auto first = [&](const Expr& x) { return is_last ? moveaxis(x, -1, 1) : x; };
  const auto back = [&](const Expr& x) { return is_last ? moveaxis(x, 1, -1) : x; };
  Expr x = first(with_axes(in, 0, 4));
  if (in.has(3)) x = plus(x, in[3].ndim() == 2 ? expand_dims(in[3], {2, 3}) : first(in[3]));
  if (in.has(4)) x = x + per_channel(in[4], x, "bias");
  const Expr y = group_norm(x, positive(in, "groups"), in[1].astype(x.dtype()),
                            in[2].astype(x.dtype()), {in.real("epsilon", 1e-5F)});
  return {back(in.flag("activation") ? silu(y) : y), back(x)};
}

Expr nhwc_conv(Call& in) {
  return moveaxis(
      in.delegate("Conv", 11, {moveaxis(in[0], -1, 1), moveaxis(in[1], -1, 1), in.optional(2)}), 1,
      -1);
}

Expr nhwc_max_pool(Call& in) {
  return moveaxis(in.delegate("MaxPool", 12, {moveaxis(in[0], -1, 1)}), 1, -1);
}

/// A product with weights of 2, 4 or 8 bits, in blocks that each have a scale. They are widened
/// once.
Expr matmul_n_bits(Call& in) {
  in.accept("accuracy_level");
  const Int bits = in.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8)
    fail<ModelError>("bits is {}, but must be 2, 4 or 8", bits);
  if (in.flag("weight_prepacked")) fail<ModelError>("its weights are packed for one kind of GPU");
  const Int columns = positive(in, "N");
  const Int depth = positive(in, "K");
  const Int block = positive(in, "block_size");
  const Size blocks = floor_divide(Size(depth) + block - 1, block);
  const auto codes = [&](std::size_t i, const Size& count) {
    const Expr shifts = power(1 << bits, arange(8 / bits)).astype(DType::int32);
    const Expr all = remainder(
        floor_divide(in[i].astype(DType::int32).reshape({columns, -1, 1}), shifts), 1 << bits);
    return expect_shape(all.reshape({columns, -1})[{Range{}, Range{0, count}}], {columns, count},
                        text("input {}", i));
  };
  const Expr block_of =
      in.has(4) ? integers(in, 4)[{Range{0, depth}}] : floor_divide(arange(depth), block);
  const auto spread = [&](const Expr& x) {
    return take(x.reshape({columns, blocks}), block_of, 1);
  };
  Expr zero = full({}, 1 << (bits - 1), DType::int32);
  if (in.has(3)) zero = spread(is_float(in[3].dtype()) ? in[3] : codes(3, blocks));
  const Expr w = (codes(1, depth) - zero) * spread(floats(in, 2));
  return plus(matmul(floats(in, 0), w.transpose()), in.optional(5));
}

/// Its weights are widened, and its activations stay floats.
Outputs dynamic_quantize_lstm(Call& in) {
  const auto weights = [&](std::size_t i, std::size_t scale) {
    const Expr codes = with_axes(in, i, 3).astype(DType::float32);
    const auto each = [&](std::size_t k) {
      return in[k].astype(DType::float32).reshape({codes.shape(0), 1, -1});
    };
    return swapaxes((codes - each(scale + 1)) * each(scale), 1, 2);
  };
  return in.delegate_all("LSTM", 14,
                         {in[0], weights(1, 8), weights(2, 10), in.optional(3), in.optional(4),
                          in.optional(5), in.optional(6), in.optional(7)});
}

}  // namespace

Operators microsoft_operators() {
  return {
      {"com.microsoft.BiasAdd", 1, "o", [](Call& in) { return plus(in[0], in[1]) + in[2]; }},
      {"com.microsoft.BiasGelu", 1, "ow", [](Call& in) { return gelu(floats(in, 0) + in[1]); }},
      {"com.microsoft.BiasSplitGelu", 1, "ow", bias_split_gelu},
      {"com.microsoft.DynamicQuantizeLSTM", 1, "-s", dynamic_quantize_lstm},
      {"com.microsoft.EmbedLayerNormalization", 1, "--wwwww-", embed_layer_normalization},
      {"com.microsoft.FastGelu", 1, "ow", fast_gelu},
      {"com.microsoft.FusedConv", 1, "-wwo", fused_conv},
      {"com.microsoft.FusedGemm", 1, "w", fused_gemm},
      {"com.microsoft.FusedMatMul", 1, "w", fused_matmul},
      {"com.microsoft.Gelu", 1, "o", [](Call& in) { return gelu(floats(in, 0)); }},
      {"com.microsoft.GroupNorm", 1, "ow", group_norm_operator},
      {"com.microsoft.MatMulNBits", 1, "-ssssw", matmul_n_bits},
      {"com.microsoft.NhwcConv", 1, "-w", nhwc_conv},
      {"com.microsoft.NhwcMaxPool", 1, "-", nhwc_max_pool},
      {"com.microsoft.QuickGelu", 1, "o", quick_gelu},
      {"com.microsoft.SkipGroupNorm", 1, "owwow", group_norm_operator},
      {"com.microsoft.SkipLayerNormalization", 1, "oow", skip_layer_normalization},
      {"com.microsoft.SkipSimplifiedLayerNormalization", 1, "oow", skip_rms_normalization},
      {"com.microsoft.TransposeMatMul", 1, "w", fused_matmul},
  };
}

}  // namespace faltung::onnx
