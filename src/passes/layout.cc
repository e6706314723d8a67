// Every value is held either as the user sees it or channels-last. Convolutions and pools make
// channels-last values, and an operation that does not care keeps the layout that it is given. So
// transposes remain only where a network starts and ends, or is reshaped.
#include <faltung/array.h>

#include "functions/pool.h"
#include "functions/softmax.h"
#include "ops/conv.h"
#include "ops/gather.h"
#include "ops/map.h"
#include "ops/movement.h"
#include "ops/reduce.h"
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

/// Whether the operation has a channels-last form, given by `with_channels_last`.
bool follows_layout(const Expr& x) {
  return is_elementwise(x) || as<Broadcast>(x) || as<Slice>(x) || as<Pad>(x) || as<Concat>(x) ||
         as<Reduce>(x) || as<ArgReduce>(x) || as<Softmax>(x) || as<Gather>(x) || as<Scatter>(x);
}

Expr with_channels_last(const Expr& x, const Exprs& in) {
  const Axes order = channels_last_order(x.ndim());
  const Axes moved = inverse(order);
  const auto move_all = [&](const Axes& axes) {
    Axes result = permuted(moved, axes);
    std::ranges::sort(result);
    return result;
  };
  const auto move_gather = [&](const Gather& op) {
    return Gather{moved[op.axis], move_all(op.shared), op.class_ids};
  };
  const auto move_box = [&]<class Box>(const Box& op) {
    return make(Box{permuted(op.start, order), permuted(op.step, order), permuted(op.shape, order)},
                in);
  };
  if (as<Broadcast>(x)) return broadcast_to(in[0], permuted(x.shape(), order));
  if (const auto* op = as<Slice>(x)) return move_box(*op);
  if (const auto* op = as<Pad>(x)) return move_box(*op);
  if (const auto* op = as<Concat>(x)) return make(Concat{moved[op->axis]}, in);
  if (const auto* op = as<Reduce>(x)) return make(Reduce{op->op, move_all(op->axes)}, in);
  if (const auto* op = as<ArgReduce>(x)) return make(ArgReduce{op->largest, moved[op->axis]}, in);
  if (const auto* op = as<Softmax>(x)) return make(Softmax{moved[op->axis], op->logarithm}, in);
  if (const auto* op = as<Gather>(x)) return make(move_gather(*op), in);
  if (const auto* op = as<Scatter>(x)) {
    return make(Scatter{move_gather(op->gather), op->size, op->op}, in);
  }
  return with_inputs(x, in);
}

Held place(const Expr& x, const std::vector<Held>& in) {
  using enum Channels;
  if (const auto* conv = as<Conv>(x)) {
    Conv op = *conv;
    op.layouts = {last, last};
    const bool gives_weights = op.pass == ConvPass::weight_grad;
    return {make(op, {in[0].as(last), in[1].as(gives_weights ? last : first)}),
            gives_weights ? first : last};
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
  // A network that works channels-last for a while says so with transposes.
  if (const auto* move = as<Transpose>(x); move != nullptr && x.ndim() > 2 &&
                                           in[0].layout == first &&
                                           move->order == inverse(channels_last_order(x.ndim()))) {
    return {in[0].value, last};
  }
  const auto is_last = [](const Held& held) { return held.layout == last; };
  if (follows_layout(x) && std::ranges::any_of(in, is_last)) {
    return {with_channels_last(x, all_as(in, last)), last};
  }
  return {with_inputs(x, all_as(in, first))};
}

}  // namespace

Exprs choose_layout(const Exprs& outputs, const PassContext& context) {
  const Exprs order = topological_order(outputs);
  const auto slides = [](const Expr& x) { return as<Conv>(x) || as<Pool>(x); };
  if (std::ranges::none_of(order, slides) || !context.trace.allow("channels_last")) return outputs;
  NodeMap<Held> held(order.size());
  for (const Expr& x : order) {
    const NameScope scope(x.name());
    held[&x.node()] = place(x, lookup(held, x.node().inputs));
  }
  return all_as(lookup(held, outputs), Channels::first);
}

}  // namespace faltung
