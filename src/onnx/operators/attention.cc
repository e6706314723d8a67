// Attention, and the operators that language models have around it.
#include <faltung/array.h>
#include <faltung/conv.h>
#include <faltung/elementwise.h>
#include <faltung/network.h>

#include <cmath>

#include "functions/loop.h"
#include "functions/promote.h"
#include "onnx/operators.h"
#include "onnx/operators/heads.h"
#include "onnx/operators/inputs.h"

namespace faltung::onnx {
namespace {

/// Whether each query may see each key, by their positions. Empty if all may.
Expr visible_keys(Call& in, const Size& batch, const Size& queries, const Size& keys,
                  const Size& past) {
  const Expr key = counting(keys, 3, 4);
  Expr query = counting(queries, 2, 4) + past;
  Expr visible;
  const auto require = [&](const Expr& test) {
    visible = visible ? logical_and(visible, test) : test;
  };
  if (in.has(6)) {
    const Expr lengths =
        expand_dims(expect_shape(integers(in, 6), {batch}, "nonpad_kv_seqlen"), {1, 2, 3});
    if (!in.has(4)) query = query + lengths - queries;
    require(less(key, lengths));
  }
  if (in.flag("is_causal")) require(less_equal(key, query));
  const auto window = [&](const std::string& name, const Expr& distance) {
    const Int size = in.integer(name, -1);
    if (size < -1) fail<ModelError>("{} is {}, but must be at least -1", name, size);
    if (size >= 0) require(less_equal(distance, size));
  };
  window("left_window_size", query - key);
  window("right_window_size", key - query);
  return visible;
}

/// Input 3, filled up to so many keys, and joined with `visible`. It is bool, or of `dtype`.
Expr attention_mask(Call& in, const Expr& visible, const Size& keys, DType dtype) {
  if (!in.has(3)) return visible;
  const bool is_bool = in[3].dtype() == DType::boolean;
  Expr mask = is_bool ? in[3] : in[3].astype(dtype);
  const Operand hidden = is_bool ? Operand(false) : Operand(-HUGE_VAL);
  if (mask.ndim() > 0 && provably_less(mask.shape(-1), keys) &&
      (mask.shape(-1) != 1 || in.opset() >= 24)) {
    std::vector<std::pair<Size, Size>> widths(mask.ndim(), {0, 0});
    widths.back().second = keys - mask.shape(-1);
    mask = pad(mask, widths, {.constant_values = hidden});
  }
  return visible ? where(visible, mask, hidden) : mask;
}

/// The type that "softmax_precision" asks for, or a more precise one.
DType score_type(Call& in) {
  const bool wide = element_type(in.integer("softmax_precision", 1)) == DType::float64;
  return wide ? DType::float64 : compute_type(floats(in, 0).dtype());
}

Expr scaled_scores(Call& in, const Expr& q, const Expr& k) {
  const Expr products = matmul(q, swapaxes(k, 2, 3));
  const std::optional<double> scale = in.find<double>("scale");
  return scale ? products * *scale : products / sqrt(full({}, q.shape(3), q.dtype()));
}

Outputs attention_operator(Call& in) {
  const bool is_joined = in[0].ndim() == 3;
  const auto heads = [&](std::size_t i, const std::string& count) {
    in.accept(count);
    return is_joined ? split_heads(floats(in, i), positive(in, count)) : with_axes(in, i, 4);
  };
  if (in.has(4) != in.has(5)) fail<ModelError>("past_key and past_value must be given together");
  const auto after_past = [&](std::size_t i) {
    const Expr now = heads(i, "kv_num_heads");
    return in.has(i + 3) ? concat({in[i + 3], now}, 2) : now;
  };
  const DType dtype = score_type(in);
  const Expr q = heads(0, "q_num_heads").astype(dtype);
  const Expr keys = after_past(1);
  const Expr values = after_past(2);
  const Expr k = repeat_heads(keys, q.shape(1)).astype(dtype);
  const Expr v = repeat_heads(values, q.shape(1)).astype(dtype);
  const Size past = in.has(4) ? in[4].shape(2) : 0;
  const Expr mask = attention_mask(in, visible_keys(in, q.shape(0), q.shape(2), k.shape(2), past),
                                   k.shape(2), dtype);
  const double cap = in.real("softcap", 0);
  const Int shown = in.integer("qk_matmul_output_mode", 0);
  if (shown < 0 || shown > 3)
    fail<ModelError>("qk_matmul_output_mode is {}, but must be from 0 to 3", shown);

  const Expr scores = scaled_scores(in, q, k);
  const Expr capped = cap > 0 ? cap * tanh(scores / cap) : scores;
  Expr biased = capped;
  if (mask)
    biased = broadcast_to(
        mask.dtype() == DType::boolean ? where(mask, capped, -HUGE_VAL) : capped + mask,
        scores.shape());
  const Expr sees_nothing = all(equal(biased, -HUGE_VAL), {.axis = 3, .keepdims = true});
  const Expr weights = where(sees_nothing, 0, softmax(where(sees_nothing, 0, biased)));
  const Expr y = cap > 0 ? matmul(weights, v)
                         : attention(q, k, v, {.mask = mask, .scale = in.find<double>("scale")});
  const std::array stages = {scores, capped, biased, weights};
  return {(is_joined ? join_heads(y) : y).astype(in[0].dtype()), keys, values,
          stages[shown].astype(in[0].dtype())};
}

Expr flex_attention(Call& in) {
  const auto modified = [&](const std::string& name, const Expr& x) {
    const std::optional<Subgraph> graph = in.find<Subgraph>(name);
    if (!graph) return x;
    if ((*graph)->inputs.size() != 1 || (*graph)->outputs.size() != 1)
      fail<ModelError>("{} must have one input and one output", name);
    const Int declared = (*graph)->inputs[0].element_type;
    const Expr y =
        in.run(**graph, {declared != 0 ? x.astype(element_type(declared)) : x})[0].expr();
    return expect_shape(y, x.shape(), name).astype(x.dtype());
  };
  const Expr q = with_axes(in, 0, 4).astype(score_type(in));
  const auto shared = [&](std::size_t i) {
    return repeat_heads(with_axes(in, i, 4), q.shape(1)).astype(q.dtype());
  };
  const Expr weights = softmax(modified("score_mod", scaled_scores(in, q, shared(1))));
  return matmul(modified("prob_mod", weights), shared(2)).astype(in[0].dtype());
}

Expr rotary_embedding(Call& in) {
  const bool is_joined = in[0].ndim() == 3;
  in.accept("num_heads");
  const Expr x =
      is_joined ? split_heads(floats(in, 0), positive(in, "num_heads")) : with_axes(in, 0, 4);
  const Int given = in.integer("rotary_embedding_dim", 0);
  const Size pairs = floor_divide(given > 0 ? given : x.shape(3), 2);
  const auto table = [&](std::size_t i) {
    const Expr rows = in.has(3)
                          ? take(in[i], from_zero(integers(in, 3), with_axes(in, i, 2).shape(0)), 0)
                          : in[i];
    return expand_dims(broadcast_to(rows, {x.shape(0), x.shape(2), pairs}), {1});
  };
  const bool is_interleaved = in.flag("interleaved");
  const auto part = [&](const Range& range) { return x[{Ellipsis{}, range}]; };
  const Expr a = part(is_interleaved ? Range{0, 2 * pairs, 2} : Range{0, pairs});
  const Expr b = part(is_interleaved ? Range{1, 2 * pairs, 2} : Range{pairs, 2 * pairs});
  const Expr turned =
      stack({a * table(1) - b * table(2), a * table(2) + b * table(1)}, is_interleaved ? 4 : 3);
  const Expr y = concat(
      {turned.reshape({x.shape(0), x.shape(1), x.shape(2), 2 * pairs}), part(Range{2 * pairs})}, 3);
  return is_joined ? join_heads(y) : y;
}

Outputs causal_conv_with_state(Call& in) {
  const Expr x = with_axes(in, 0, 3);
  const Int channels = x.shape(1).value();
  const Int dilation = in.find<Int>("dilation") ? positive(in, "dilation") : 1;
  const Shape shape{x.shape(0), channels, (with_axes(in, 1, 3).shape(2) - 1) * dilation};
  const Expr all = concat(
      {in.has(3) ? expect_shape(in[3], shape, "past_state") : zeros(shape, x.dtype()), x}, 2);
  const Expr bias = in.optional(2);
  const Expr w = expect_shape(in[1], {channels, 1, in[1].shape(2)}, "weight");
  const Expr y = element_count(x.shape()) == 0
                     ? x
                     : conv(all, w, bias, {.dilation = dilation, .groups = channels});
  const bool is_plain = in.choice("activation", {"none", "silu", "swish"}) == "none";
  return {is_plain ? y : silu(y), all[{Ellipsis{}, Range{x.shape(2)}}]};
}

/// One token of linear attention. The operands are the state, (batch, heads, key depth, value
/// depth), and then the token's queries, key, value, decay and rate.
Exprs attend_to_token(Operands in, bool corrects, bool keeps_states) {
  const Expr state = in[0] * expand_dims(in[4], {3});
  Expr value = expand_dims(in[3], {2});
  if (corrects) value = expand_dims(in[5], {3}) * (value - matmul(expand_dims(in[2], {2}), state));
  const Expr next = state + expand_dims(in[2], {3}) * value;
  return keeps_states ? Exprs{next, matmul(in[1], next), next} : Exprs{next, matmul(in[1], next)};
}

Outputs linear_attention(Call& in) {
  in.accept("chunk_size");
  const Int key_heads = positive(in, "kv_num_heads");
  const Int heads = in.integer("v_num_heads", 0) != 0 ? positive(in, "v_num_heads") : key_heads;
  const std::string rule = in.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const bool corrects = rule.ends_with("delta");
  // As (time, batch, heads, depth).
  const auto per_head = [&](std::size_t i, Int given, Int wanted) {
    return moveaxis(repeat_heads(split_heads(floats(in, i).astype(DType::float32), given), wanted),
                    2, 0);
  };
  const Int query_heads = positive(in, "q_num_heads");
  const Expr q = per_head(0, query_heads, std::max(query_heads, heads));
  const Expr k = per_head(1, key_heads, heads);
  const Expr v = per_head(2, heads, heads);
  const Size& time = k.shape(0);
  const Size& batch = k.shape(1);
  const Expr one = ones({time, 1, 1, 1});
  const Expr decay = rule.starts_with("gated") ? exp(per_head(4, heads, heads)) : one;
  const Expr rate =
      corrects ? per_head(5, with_axes(in, 5, 3).shape(2) == 1 ? 1 : heads, heads) : one;
  const Shape shape{batch, heads, k.shape(3), v.shape(3)};
  const Expr state =
      in.has(3) ? expect_shape(in[3], shape, "past_state").astype(DType::float32) : zeros(shape);
  const double given = in.real("scale", 0);
  const Expr scaled = given != 0 ? q * given : q / sqrt(full({}, k.shape(3), DType::float32));
  const Expr grouped =
      scaled.reshape({time, batch, heads, floor_divide(q.shape(2), heads), k.shape(3)});

  const bool keeps_states = in.output_slots() > 2;
  const Loop loop{std::make_shared<Loop::Body>(
                      [=](Operands now) { return attend_to_token(now, corrects, keeps_states); }),
                  1, 5};
  const Exprs results = loop({state, grouped, k, v, decay, rate});
  const DType state_type = in[in.has(3) ? 3 : 0].dtype();
  const Expr y = swapaxes(results[1], 0, 1).reshape({batch, time, q.shape(2) * v.shape(3)});
  Exprs outputs{y.astype(in[0].dtype()), results[0].astype(state_type)};
  if (keeps_states) outputs.push_back(swapaxes(results[2], 0, 1).astype(state_type));
  return outputs;
}

}  // namespace

Operators attention_operators() {
  return {
      {"Attention", 23, "ooo-", attention_operator},
      {"CausalConvWithState", 27, "-ww-", causal_conv_with_state},
      {"LinearAttention", 27, "-", linear_attention},
      {"RotaryEmbedding", 23, "o-", rotary_embedding},
      {"ai.onnx.preview.FlexAttention", 1, "o", flex_attention},
  };
}

}  // namespace faltung::onnx
