// A quantised ONNX file describes each layer in floats, between Dequantize and Quantize nodes. This
// pass makes the layer an IntegerProduct, and moves what follows it into its table.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/clip.h"
#include "functions/integer_product.h"
#include "functions/pool.h"
#include "functions/quantize.h"
#include "ops/conv.h"
#include "ops/leaves.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "passes/passes.h"
#include "passes/rules.h"

namespace faltung {
namespace {

using rules::before_broadcast;
using Row = IntegerProduct::Row;

bool is_layer(const Expr& x) {
  const Conv* conv = as<Conv>(x);
  if (conv != nullptr) return conv->pass != ConvPass::weight_grad;
  return as<Matmul>(x) != nullptr && is_float(x.dtype());
}

/// Whether x is a scalar, or has the rank of some array and varies only along this axis of it.
bool runs_along(const Expr& x, int axis) {
  return x.ndim() == 0 || rules::varies_only_along(x, axis);
}

/// A Dequantize node's scales and zero points both run along this axis.
bool is_scaled_along(const Expr& x, int axis) {
  return runs_along(operand(x, 1), axis) && runs_along(operand(x, 2), axis);
}

/// A value for each of so many channels, from one for all or one for each.
Expr for_each_channel(const Expr& values, const Size& channels) {
  return broadcast_to(values.reshape({elements(values)}), {channels});
}

/// What keeps a layer from running on integers, or nothing.
std::string obstacle(const Expr& x) {
  const Exprs& in = x.node().inputs;
  for (const std::size_t i : {0, 1}) {
    const std::string what = i == 0 ? "the input" : "the weights";
    if (!as<Dequantize>(in[i])) return text("no DequantizeLinear gives {}", what);
    if (const DType dtype = operand(in[i]).dtype(); !is_8_bit(dtype))
      return text("the type of {} is {}", what, dtype);
    if (in[i].dtype() != DType::float32) return text("it computes in {}", in[i].dtype());
    if (is_empty(in[i]) || is_empty(x)) return "it is empty";
  }
  const Conv* conv = as<Conv>(x);
  const auto* matmul = as<Matmul>(x);
  if (conv != nullptr ? conv->layouts.x != Channels::first
                      : matmul->transpose_a || matmul->transpose_b || matmul->broadcasts)
    return "it is a part of a gradient or a loop";
  const bool forward = conv != nullptr && conv->pass == ConvPass::forward;
  const int channels = conv != nullptr ? 1 : x.ndim() - 1;
  const bool depthwise = forward && conv->groups == in[0].shape(1) && conv->groups == x.shape(1);
  const bool per_tensor = elements(operand(in[0], 1)) == 1 && elements(operand(in[0], 2)) == 1;
  if (!per_tensor && !(depthwise && is_scaled_along(in[0], 1)))
    return "the input's scale varies within a sum";
  const int outputs = forward ? 0 : channels;
  if (!is_scaled_along(in[1], outputs)) return "the weights' scale varies within a sum";
  const Size terms = conv != nullptr ? floor_divide(elements(in[1]), x.shape(1)) : in[0].shape(-1);
  // A term is at most 255 * 128, or 255 * 255 if the weights have a zero point.
  const bool centred = centred_weights(operand(in[1]), operand(in[1], 2)).dtype() == DType::int8;
  if (provably_less(INT32_MAX, terms * 255 * (centred ? 128 : 255)))
    return text("a sum of {} terms could overflow int32", terms);
  return "";
}

/// The sums as float32, times a scale for each channel.
Expr scaled_sums(const Expr& sums, const Expr& scales) {
  IntegerProduct op = *as<IntegerProduct>(sums);
  op.dtype = DType::float32;
  const Size& channels = sums.shape(op.channel_axis(sums.ndim()));
  Exprs in = sums.node().inputs;
  in.push_back(IntegerProduct::table({for_each_channel(scales, channels), zeros({channels})}));
  const NameScope scope(sums.name());
  return make(op, in);
}

// A factor that a batch shares is repeated as bytes.
Expr dequantize_after_repeating(const Expr& x, const Facts& /*facts*/) {
  if (!as<Matmul>(x)) return {};
  Exprs factors = x.node().inputs;
  for (Expr& factor : factors) {
    if (!as<Broadcast>(factor) || !as<Dequantize>(operand(factor))) continue;
    Exprs in = operand(factor).node().inputs;
    in[0] = with_inputs(factor, {in[0]});
    factor = make(Dequantize{}, in);
    return with_inputs(x, factors);
  }
  return {};
}

Expr integer_layer(const Expr& x, const Facts& facts) {
  if (!is_layer(x) || facts.fixed(x) || !obstacle(x).empty()) return {};
  const Exprs& a = operand(x, 0).node().inputs;
  const Exprs& w = operand(x, 1).node().inputs;
  const auto flat = [](const Expr& values) {
    return values.reshape(elements(values) == 1 ? Shape{} : Shape{elements(values)});
  };
  Expr w_scales = flat(w[1]);
  // The groups of a transposed convolution share the scales.
  const Conv* conv = as<Conv>(x);
  if (conv != nullptr && conv->pass == ConvPass::input_grad && w_scales.ndim() > 0)
    w_scales = tile(w_scales, {conv->groups});
  return scaled_sums(integer_product(x.node().op, a[0], flat(a[2]), centred_weights(w[0], w[2])),
                     flat(a[1]) * w_scales);
}

// A sum over windows is a depthwise convolution with ones.
Expr integer_pool(const Expr& x, const Facts& /*facts*/) {
  const auto* pool = as<Pool>(x);
  const Expr& source = operand(x);
  if (pool == nullptr || pool->is_max || pool->layouts.x != Channels::first ||
      !as<Dequantize>(source) || !Quantization::of(source) || is_empty(x) || is_empty(source) ||
      product(pool->kernel) > INT32_MAX / 255)
    return {};
  const Conv op{ConvPass::forward, pool->window, x.shape(1), false, Algorithm::automatic};
  const Shape filters = Activation{x.shape(1), 1, to_shape(pool->kernel)}.shape(Channels::first);
  Tensor ones = Tensor::empty(DType::int8, to_extents(filters));
  std::ranges::fill(ones.mutable_values<std::int8_t>(), 1);
  const Expr sums =
      make(IntegerProduct{make_op(op)}, {operand(source), constant(ones), operand(source, 2)});
  return scaled_sums(sums, operand(source, 1));
}

/// An IntegerProduct that only one node reads, and that can so take that node in.
struct Sums {
  IntegerProduct op;
  Expr node;
  /// The axis of the reader's result along which the table runs.
  int axis;

  static std::optional<Sums> read_once(const Expr& x, DType dtype, const Facts& facts) {
    // A matrix product's rows may have been regrouped.
    const bool regroups = as<Reshape>(x) && x.ndim() > 0;
    const Expr& node = regroups ? operand(x) : x;
    const auto* op = as<IntegerProduct>(node);
    if (op == nullptr || op->dtype != dtype || !facts.read_once(x) || !facts.read_once(node) ||
        (regroups && (!as<Matmul>(*op->product) || node.shape(-1) != x.shape(-1))))
      return {};
    return Sums{*op, node, op->channel_axis(x.ndim())};
  }

  Expr row(Row which) const { return IntegerProduct::row(operand(node, 3), which); }
  Expr spread(const Expr& values) const {
    return for_each_channel(values, node.shape(op.channel_axis(node.ndim())));
  }
  /// The product with a new table, in place of its reader.
  Expr replacing(const Expr& reader, const Exprs& rows) const {
    Exprs in = node.node().inputs;
    in[3] = IntegerProduct::table(rows);
    const NameScope scope(node.name());
    return make(op, in).reshape(reader.shape());
  }
};

// ConvInteger and its kin convert their sums themselves, perhaps after adding a bias.
Expr convert_sums(const Expr& x, const Facts& facts) {
  if (!as<Cast>(x) || x.dtype() != DType::float32) return {};
  const Expr& source = operand(x);
  const bool adds = is_map(source, Scalar::add) && facts.read_once(source);
  const auto sums = Sums::read_once(adds ? operand(source) : source, DType::int32, facts);
  if (!sums || (adds && !runs_along(operand(source, 1), sums->axis))) return {};
  const Expr y = scaled_sums(sums->node, ones({})).reshape(x.shape());
  return adds ? y + before_broadcast(operand(source, 1)).astype(DType::float32) : y;
}

Expr scale_sums(const Expr& x, const Facts& facts) {
  using enum Scalar;
  const Map* map = as<Map>(x);
  if (map == nullptr || !contains(std::array{add, subtract, multiply, divide}, map->op)) return {};
  const bool commutes = map->op == add || map->op == multiply;
  for (std::size_t i = 0; i < (commutes ? 2 : 1); ++i) {
    const auto sums = Sums::read_once(operand(x, i), DType::float32, facts);
    const Expr& other = before_broadcast(operand(x, 1 - i));
    if (!sums || sums->op.clamps() || !runs_along(other, sums->axis)) continue;
    const auto apply = [&](Row row) { return make(*map, {sums->row(row), sums->spread(other)}); };
    const bool scales = map->op == multiply || map->op == divide;
    return sums->replacing(x,
                           {scales ? apply(Row::scale) : sums->row(Row::scale), apply(Row::bias)});
  }
  return {};
}

Expr clamp_sums(const Expr& x, const Facts& facts) {
  auto sums = Sums::read_once(operand(x), DType::float32, facts);
  if (!sums || !rules::narrow_bounds(x, sums->op.low, sums->op.high)) return {};
  return sums->replacing(x, {sums->row(Row::scale), sums->row(Row::bias)});
}

Expr requantize_sums(const Expr& x, const Facts& facts) {
  if (!as<Quantize>(x) || x.dtype() != DType::uint8) return {};
  // A quantiser may even out the channels' ranges after the clamp.
  const Expr& source = operand(x);
  const bool evens = is_map(source, Scalar::multiply) && facts.read_once(source) &&
                     are_usual_scales(operand(source, 1));
  auto sums = Sums::read_once(evens ? operand(source) : source, DType::float32, facts);
  if (!sums || !is_scaled_along(x, sums->axis) || !are_usual_scales(operand(x, 1)) ||
      (evens && !runs_along(operand(source, 1), sums->axis)))
    return {};
  Expr step = sums->spread(operand(x, 1));
  if (evens) step = step / sums->spread(before_broadcast(operand(source, 1)));
  const Expr zero = sums->spread(operand(x, 2)).astype(DType::float32);
  const auto in_steps = [&](double bound) {
    if (std::isinf(bound)) return (bound < 0 ? 0 : 255) - zero;
    return minimum(maximum(bound / step, -zero), 255 - zero);
  };
  const Exprs rows = {sums->row(Row::scale) / step, sums->row(Row::bias) / step,
                      in_steps(sums->op.low), in_steps(sums->op.high), zero};
  sums->op = {sums->op.product, DType::uint8};
  return sums->replacing(x, rows);
}

Expr expand_clip(const Expr& x, const Facts& /*facts*/) {
  return as<Clip>(x) ? x.node().op->expand(x.node().inputs) : Expr();
}

void note_float_layers(const Exprs& outputs, const PassContext& context) {
  for (const Expr& x : topological_order(outputs)) {
    if (!is_layer(x) || x.name().empty()) continue;
    std::string reason = obstacle(x);
    if (context.math == Math::strict) reason = "math is strict";
    if (context.compiles_regions) reason = "only the CPU has 8-bit kernels";
    if (!reason.empty()) context.trace.note(x.name(), "in float: " + reason);
  }
}

}  // namespace

Exprs use_integers(const Exprs& outputs, const PassContext& context) {
  using namespace rules;
  const auto is_quantized = [](const Expr& x) {
    return as<Quantize>(x) || as<Dequantize>(x) || as<IntegerProduct>(x);
  };
  if (std::ranges::none_of(topological_order(outputs), is_quantized)) return outputs;
  Exprs graph = outputs;
  if (context.math != Math::strict && !context.compiles_regions) {
    std::vector<Rule> all = {
        {"drop_annotation", drop_annotation},
        {"drop_idle_move", drop_idle_move},
        {"merge_reshapes", merge_reshapes},
        {"expand_clip", expand_clip},
        {"expand_batch_norm", expand_batch_norm},
        {"compute_before_broadcast", compute_before_broadcast},
        {"unsigned_activations", unsigned_activations},
        {"drop_requantizing", drop_requantizing},
        {"dequantize_later", dequantize_later},
        {"quantize_earlier", quantize_earlier},
    };
    // Each stage needs the one before it to have finished. In x * sigmoid(x), for example, the
    // product must wait for the sigmoid's table, with which it makes one table.
    graph = rewrite(graph, all, context);
    all.push_back({"tabulate", tabulate});
    graph = rewrite(graph, all, context);
    all.insert(all.end(), {{"dequantize_after_repeating", dequantize_after_repeating},
                           {"integer_layer", integer_layer},
                           {"integer_pool", integer_pool},
                           {"convert_sums", convert_sums},
                           {"scale_sums", scale_sums},
                           {"clamp_sums", clamp_sums},
                           {"requantize_sums", requantize_sums},
                           {"map_bytes", map_bytes},
                           {"sum_bytes", sum_bytes}});
    graph = rewrite(graph, all, context);
  }
  note_float_layers(graph, context);
  return graph;
}

}  // namespace faltung
