// Rules that fold a neighbour into the weights or the padding of a convolution or a dense layer.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/norm.h"
#include "ops/conv.h"
#include "ops/leaves.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "passes/rules.h"

namespace faltung::rules {
namespace {

/// The operation, if x is a convolution that gives activations, in the users' layout.
const Conv* as_layer(const Expr& x) {
  const Conv* op = as<Conv>(x);
  if (op == nullptr || op->pass == ConvPass::weight_grad) return nullptr;
  return op->layouts.x == Channels::first && op->layouts.y == Channels::first ? op : nullptr;
}

/// x as `value op constant`, where the constant is fixed and has one entry per channel at most.
struct PerChannel {
  Scalar op;
  Expr value, constant;
};

std::optional<PerChannel> per_channel_map(const Expr& x, const Facts& facts, int axis = 1) {
  using enum Scalar;
  const Map* map = as<Map>(x);
  if (map == nullptr || x.ndim() < 2) return {};
  const bool commutes = map->op == add || map->op == multiply;
  if (!commutes && map->op != subtract && map->op != divide) return {};
  for (const std::size_t i : {1, 0}) {
    const Expr& constant = operand(x, i);
    const Expr& value = operand(x, 1 - i);
    if ((i == 1 || commutes) && facts.fixed(constant) && varies_only_along(constant, axis) &&
        facts.read_once(value)) {
      return PerChannel{map->op, value, before_broadcast(constant)};
    }
  }
  return {};
}

/// The convolution with its output channels multiplied or divided by a constant.
Expr scale_filters(const Expr& conv, Scalar op, const Expr& constant) {
  const Conv& layer = *as<Conv>(conv);
  const Expr& w = operand(conv, 1);
  const Expr each = broadcast_to(constant.reshape({-1}), {conv.shape(1)});
  const bool forward = layer.pass == ConvPass::forward;
  const Expr filters =
      w.reshape({layer.groups, -1, w.shape(1), element_count(spatial_shape(w, "w"))});
  const Expr factors = each.reshape({layer.groups, forward ? -1 : 1, forward ? 1 : -1, 1});
  const Expr scaled = op == Scalar::multiply ? filters * factors : filters / factors;
  return with_inputs(conv, {operand(conv), scaled.reshape(w.shape())});
}

/// Whether the slice or pad moves the spatial axes alone, by steps of 1.
template <class Op>
bool is_spatial(const Op& op, const Expr& x) {
  const Shape& other = operand(x).shape();
  return op.step == Extents(x.ndim(), 1) && other[0] == x.shape(0) && other[1] == x.shape(1);
}

/// The same slice of what a reshape reads, if that only adds or drops axes of size 1.
std::optional<Slice> before_reshape(const Slice& op, const Expr& reshaped) {
  const Expr& source = operand(reshaped);
  Slice result{Shape(source.ndim(), 0), Extents(source.ndim(), 1), source.shape()};
  int from = 0;
  for (int axis = 0; axis < source.ndim(); ++axis) {
    if (source.shape(axis) == 1) continue;
    while (from < reshaped.ndim() && reshaped.shape(from) == 1) ++from;
    if (from == reshaped.ndim() || reshaped.shape(from) != source.shape(axis)) return {};
    result.start[axis] = op.start[from];
    result.step[axis] = op.step[from];
    result.shape[axis] = op.shape[from++];
  }
  return result;
}

}  // namespace

// Early, so that the next rule sees its parts.
Expr expand_batch_norm(const Expr& x, const Facts& /*facts*/) {
  return as<BatchNorm>(x) ? x.node().op->expand(x.node().inputs) : Expr();
}

// Batch norm at inference is a shift, a scale and a shift by fixed values. Each round folds one,
// until a convolution plus a bias is left.
Expr fold_batch_norm(const Expr& x, const Facts& facts) {
  using enum Scalar;
  if (facts.math() == Math::strict) return {};
  const std::optional<PerChannel> outer = per_channel_map(x, facts);
  if (!outer || is_empty(x)) return {};
  Expr conv = outer->value;
  Expr bias;
  if (const auto inner = per_channel_map(conv, facts)) {
    if (inner->op != add && inner->op != subtract) return {};
    conv = inner->value;
    bias = inner->op == add ? inner->constant : -inner->constant;
  }
  if (as_layer(conv) == nullptr) return {};
  const Expr& c = outer->constant;
  if (outer->op == add) return bias ? conv + (bias + c) : Expr();
  if (outer->op == subtract) return conv + (bias ? bias - c : -c);
  if (!facts.fixed(operand(conv, 1)) || is_empty(operand(conv, 1))) return {};
  const Expr scaled = scale_filters(conv, outer->op, c);
  return bias ? scaled + (outer->op == multiply ? bias * c : bias / c) : scaled;
}

// (a b + bias) * scale, as in a layer scale.
Expr fold_column_scale(const Expr& x, const Facts& facts) {
  if (facts.math() == Math::strict || !is_map(x, Scalar::multiply) || !is_float(x.dtype()))
    return {};
  const std::optional<PerChannel> scale = per_channel_map(x, facts, x.ndim() - 1);
  if (!scale || is_empty(x)) return {};
  std::optional<PerChannel> bias = per_channel_map(scale->value, facts, x.ndim() - 1);
  if (bias && bias->op != Scalar::add) return {};
  const Expr product = before_batch_reshape(bias ? bias->value : scale->value, facts);
  const auto* op = as<Matmul>(product);
  if (op == nullptr || !facts.fixed(operand(product, 1))) return {};
  const Expr factors = scale->constant.reshape(op->transpose_b ? Shape{-1, 1} : Shape{-1});
  const Expr y =
      with_inputs(product, {operand(product), operand(product, 1) * factors}).reshape(x.shape());
  return bias ? y + bias->constant * scale->constant : y;
}

Expr fold_padding(const Expr& x, const Facts& /*facts*/) {
  const Conv* op = as<Conv>(x);
  if (op == nullptr || op->pass == ConvPass::input_grad || op->layouts.x != Channels::first)
    return {};
  const Expr& padded = operand(x);
  const Pad* pad = as<Pad>(padded);
  if (pad == nullptr || !is_spatial(*pad, padded) || uniform_value(operand(padded, 1)) != 0)
    return {};
  const Expr& source = operand(padded);
  if (is_empty(source)) return {};
  Conv folded = *op;
  for (int i = 0; i < op->window.rank(); ++i) {
    const Size& before = pad->start[i + 2];
    folded.window.before[i] = op->window.before[i] + before;
    folded.window.after[i] =
        op->window.after[i] + padded.shape(i + 2) - source.shape(i + 2) - before;
  }
  return make(folded, {source, operand(x, 1)});
}

// Cropping a convolution that nothing else reads is the same as padding it less.
Expr fold_slice(const Expr& x, const Facts& facts) {
  const Slice* slice = as<Slice>(x);
  if (slice == nullptr || is_empty(x) || !facts.read_once(operand(x))) return {};
  const Expr& source = operand(x);
  if (as<Reshape>(source) && as_layer(operand(source)) && facts.read_once(operand(source))) {
    const std::optional<Slice> earlier = before_reshape(*slice, source);
    return earlier ? make(*earlier, {operand(source)}).reshape(x.shape()) : Expr();
  }
  const Conv* op = as_layer(source);
  if (op == nullptr || !is_spatial(*slice, x)) return {};
  Conv folded = *op;
  for (int i = 0; i < op->window.rank(); ++i) {
    const Size& head = slice->start[i + 2];
    const Size tail = source.shape(i + 2) - x.shape(i + 2) - head;
    const Int scale = op->pass == ConvPass::forward ? -op->window.stride[i] : 1;
    folded.window.before[i] = op->window.before[i] + head * scale;
    folded.window.after[i] = op->window.after[i] + tail * scale;
    if (op->pass == ConvPass::input_grad) folded.result_size[i] = x.shape(i + 2);
  }
  const NameScope scope(source.name());
  return make(folded, source.node().inputs);
}

}  // namespace faltung::rules
