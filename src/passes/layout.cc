// Every value is held either as the user sees it or channels-last. Convolutions and pools make
// channels-last values, and an operation that does not care keeps the layout that it is given. So
// transposes remain only where a network starts and ends, or is reshaped.
#include <faltung/array.h>

#include "functions/integer_product.h"
#include "functions/pool.h"
#include "functions/resize.h"
#include "ops/conv.h"
#include "ops/movement.h"
#include "passes/byte_ops.h"
#include "passes/passes.h"

namespace faltung {
namespace {

struct Held {
  Expr value;
  Channels layout = Channels::first;

  Expr as(Channels wanted) const {
    if (wanted == layout || value.ndim() == 0) return value;
    const Axes order = channels_last_order(value.ndim());
    return value.transpose(wanted == Channels::last ? order : inverse(order));
  }
};

Exprs all_as(const std::vector<Held>& operands, Channels layout) {
  Exprs result;
  for (const Held& operand : operands) result.push_back(operand.as(layout));
  return result;
}

const Conv* integer_conv(const Expr& x) {
  const auto* op = as<IntegerProduct>(x);
  return op != nullptr ? as<Conv>(*op->product) : nullptr;
}

/// The body of a loop may hold weights that have been through this pass.
bool is_placed(const Expr& x) {
  if (const auto* conv = as<Conv>(x)) return conv->layouts.x == Channels::last;
  if (const Conv* conv = integer_conv(x)) return conv->layouts.x == Channels::last;
  const auto* gradient = as<MaxPoolGrad>(x);
  const Pool* pool = gradient != nullptr ? &gradient->pool : as<Pool>(x);
  return pool != nullptr && pool->layouts.x == Channels::last;
}

Held place(const Expr& x, const std::vector<Held>& in) {
  using enum Channels;
  if (is_placed(x)) return {with_inputs(x, all_as(in, first))};
  if (const auto* conv = as<Conv>(x)) {
    Conv op = *conv;
    op.layouts = {last, last};
    const bool gives_weights = op.pass == ConvPass::weight_grad;
    return {make(op, {in[0].as(last), in[1].as(gives_weights ? last : first)}),
            gives_weights ? first : last};
  }
  if (const Conv* conv = integer_conv(x)) {
    Conv product = *conv;
    product.layouts = {last, last};
    IntegerProduct op = *as<IntegerProduct>(x);
    op.product = make_op(product);
    Exprs operands = all_as(in, first);
    operands[0] = in[0].as(last);
    return {make(op, operands), last};
  }
  if (const auto* pool = as<Pool>(x)) {
    Pool op = *pool;
    op.layouts = {last, last};
    return {make(op, all_as(in, last)), last};
  }
  if (const auto* gradient = as<MaxPoolGrad>(x)) {
    MaxPoolGrad op = *gradient;
    op.pool.layouts = {last, last};
    return {make(op, all_as(in, last)), last};
  }
  if (const auto* op = as<Resample>(x); op != nullptr && in[0].layout == last) {
    Exprs operands = all_as(in, first);
    operands[0] = in[0].value;
    return {make(Resample{moved(op->axis, channels_last_order(x.ndim()))}, operands), last};
  }
  if (const auto* op = as<ResampleGrad>(x); op != nullptr && in[0].layout == last) {
    Exprs operands = all_as(in, first);
    operands[0] = in[0].value;
    const int axis = moved(op->axis, channels_last_order(x.ndim()));
    return {make(ResampleGrad{axis, op->size}, operands), last};
  }
  if (as<Lookup>(x)) return {make(Lookup{}, {in[0].value, in[1].value}), in[0].layout};
  // Regrouping the pixels, as where an image becomes a list of tokens.
  if (as<Reshape>(x) && in[0].layout == last && x.ndim() > 2 && x.shape(0) == operand(x).shape(0) &&
      x.shape(1) == operand(x).shape(1)) {
    return {make(Reshape{permuted(x.shape(), channels_last_order(x.ndim()))}, {in[0].value}), last};
  }
  // A network that works channels-last for a while says so with transposes.
  if (const auto* move = as<Transpose>(x); move != nullptr && x.ndim() > 2 &&
                                           in[0].layout == first &&
                                           move->order == inverse(channels_last_order(x.ndim()))) {
    return {in[0].value, last};
  }
  const auto is_last = [](const Held& held) { return held.layout == last; };
  if (std::ranges::any_of(in, is_last) && x.ndim() > 2) {
    if (OpPtr op = x.node().op->reordered(channels_last_order(x.ndim()))) {
      return {make_node(std::move(op), all_as(in, last)), last};
    }
  }
  return {with_inputs(x, all_as(in, first))};
}

/// If x shuffles the channels of a channels-last value, the same without leaving that layout.
std::optional<Held> place_shuffle(const Expr& x, const NodeMap<Held>& held) {
  if (!as<Reshape>(x) || x.ndim() < 3 || !as<Transpose>(operand(x))) return {};
  const Expr& groups = operand(operand(x));
  if (!as<Reshape>(groups) || groups.ndim() < 3 || operand(groups).shape() != x.shape()) return {};
  Axes swap = axis_range(0, groups.ndim());
  std::swap(swap[1], swap[2]);
  const Held& source = held.at(&operand(groups).node());
  if (as<Transpose>(operand(x))->order != swap || source.layout != Channels::last ||
      groups.shape(0) != x.shape(0) || groups.shape(1) * groups.shape(2) != x.shape(1) ||
      is_empty(x))
    return {};
  const Expr split = source.value.reshape({-1, groups.shape(1), groups.shape(2)});
  return Held{split.transpose({0, 2, 1}).reshape(source.value.shape()), Channels::last};
}

}  // namespace

Exprs choose_layout(const Exprs& outputs, const PassContext& context) {
  const Exprs order = topological_order(outputs);
  const auto slides = [](const Expr& x) { return as<Conv>(x) || as<Pool>(x) || integer_conv(x); };
  if (std::ranges::none_of(order, slides) || !context.trace.allow("channels_last")) return outputs;
  NodeMap<Held> held(order.size());
  for (const Expr& x : order) {
    const NameScope scope(x.name());
    const std::optional<Held> shuffled = place_shuffle(x, held);
    held[&x.node()] = shuffled ? *shuffled : place(x, lookup(held, x.node().inputs));
  }
  return all_as(lookup(held, outputs), Channels::first);
}

}  // namespace faltung
