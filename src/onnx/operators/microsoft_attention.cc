// The attention operators that ONNX Runtime's optimiser writes into encoders.
#include <faltung/array.h>
#include <faltung/elementwise.h>
#include <faltung/network.h>

#include <cmath>

#include "functions/promote.h"
#include "onnx/operators.h"
#include "onnx/operators/heads.h"
#include "onnx/operators/inputs.h"

namespace faltung::onnx {
namespace {

/// Whether each key is seen, from each sample's length or from a mask of ones and zeros.
Expr seen_keys(const Expr& mask, const Size& batch, const Size& keys) {
  if (mask.ndim() == 2) return expand_dims(greater(mask, 0), {1, 2});
  if (mask.ndim() == 3) return expand_dims(greater(mask, 0), {1});
  const Expr key = counting(keys, 3, 4);
  const auto bound = [&](const Expr& x) {
    return expand_dims(expect_shape(x, {batch}, "the mask"), {1, 2, 3});
  };
  if (mask.shape() != Shape{2 * batch}) return less(key, bound(mask));
  const Exprs ends_and_starts = split(mask, 2);
  return logical_and(less(key, bound(ends_and_starts[0])),
                     greater_equal(key, bound(ends_and_starts[1])));
}

/// The operands are (batch, heads, length, depth), and the result has its heads joined.
Expr attend(Call& in, const Exprs& qkv, const Expr& mask, Expr bias) {
  const Expr& q = qkv[0];
  const Size& keys = qkv[1].shape(2);
  const double hidden = in.real("mask_filter_value", -10000);
  if (mask) {
    const Expr penalty = where(seen_keys(mask, q.shape(0), keys), 0, full({}, hidden, q.dtype()));
    bias = bias ? bias + penalty : penalty;
  }
  if (in.flag("unidirectional")) {
    const Expr is_earlier =
        less_equal(counting(keys, 3, 4), counting(q.shape(2), 2, 4) + (keys - q.shape(2)));
    bias = bias ? where(is_earlier, bias, -HUGE_VAL) : is_earlier;
  }
  const double scale = in.real("scale", 0);
  return join_heads(
      attention(q, qkv[1], qkv[2],
                {.mask = bias, .scale = scale != 0 ? std::optional(scale) : std::nullopt}));
}

/// Projects x to queries, keys and values first. The second result stacks the last two.
Outputs project_and_attend(Call& in, const Expr& x, const Expr& w, const Expr& mask,
                           const Expr& past, const Expr& bias) {
  if (in.flag("do_rotary") || in.flag("past_present_share_buffer"))
    fail<ModelError>("do_rotary and past_present_share_buffer are not supported");
  in.accept("rotary_embedding_dim");
  const Expr projected = in.has(2) ? matmul(x, w) + in[2] : matmul(x, w);
  const Extents sizes = list(in, "qkv_hidden_sizes", 3, 0);
  Exprs qkv = sizes[0] > 0 ? split(projected, Shape{sizes[0], Size(sizes[0]) + sizes[1]}, -1)
                           : split(projected, 3, -1);
  for (Expr& each : qkv) each = split_heads(each, positive(in, "num_heads"));
  for (Int i = 0; past && i < 2; ++i) qkv[1 + i] = concat({past[{i}], qkv[1 + i]}, 2);
  const Expr y = attend(in, qkv, mask, bias);
  return in.output_count() > 1 ? Outputs{y, stack({qkv[1], qkv[2]})} : Outputs(y);
}

Outputs packed_attention(Call& in) {
  return project_and_attend(in, floats(in, 0), in[1], in.optional(3), in.optional(4),
                            in.optional(5));
}

Outputs quantized_attention(Call& in) {
  const auto real = [&](std::size_t i) {
    const Expr codes = in[i].astype(DType::float32);
    return (in.has(6 + i) ? codes - in[6 + i] : codes) * floats(in, 3 + i);
  };
  return project_and_attend(in, real(0), real(1), in.optional(5), in.optional(8), {});
}

Outputs multi_head_attention(Call& in) {
  const Int heads = positive(in, "num_heads");
  Exprs qkv;
  Size used = 0;
  for (std::size_t i = 0; i < 3; ++i) {
    Expr x = floats(in, i);
    const bool is_split = i > 0 && x.ndim() == 4;
    if (!is_split && in.has(3)) {
      const Size width = with_axes(in, i, 3).shape(2);
      x = x + in[3][{Range{used, used + width}}];
      used = used + width;
    }
    if (!is_split) x = split_heads(x, heads);
    qkv.push_back(i > 0 && in.has(5 + i) ? concat({in[5 + i], x}, 2) : x);
  }
  return {attend(in, qkv, in.optional(4), in.optional(5)), qkv[1], qkv[2]};
}

}  // namespace

Operators microsoft_attention_operators() {
  return {
      {"com.microsoft.Attention", 1, "-ww-", packed_attention},
      {"com.microsoft.MultiHeadAttention", 1, "ooow-", multi_head_attention},
      {"com.microsoft.QAttention", 1, "-s", quantized_attention},
  };
}

}  // namespace faltung::onnx
