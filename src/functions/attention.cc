#include "functions/attention.h"

#include <faltung/array.h>
#include <faltung/elementwise.h>
#include <faltung/network.h>

#include "functions/promote.h"
#include "ops/annotations.h"
#include "ops/matmul.h"
#include "ops/movement.h"

namespace faltung {
namespace {

Shape leading_axes(const Expr& x) {
  return {x.shape().begin(), x.shape().end() - std::min(x.ndim(), 2)};
}

Shape matrices(Shape batch, const Size& rows, const Size& columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

/// The gradient of the scores, from the weights `p` and the gradient `g` of the result.
Expr scores_gradient(const Attention& op, Operands in, const Expr& p, const Expr& g) {
  const Expr by_weights = make(Matmul{.transpose_b = true}, {g, in[2]});
  const Expr by_scores = p * (by_weights - sum(p * by_weights, {.axis = -1, .keepdims = true}));
  return op.has_mask ? where(in[Attention::kMask], by_scores, 0) : by_scores;
}

/// The operands of some of the queries. A gradient's dy is cut like the mask.
Exprs block_of(Operands in, Int first, Int queries) {
  Exprs block(in.begin(), in.end());
  const Int length = std::min(queries, in[0].shape(-2).value() - first);
  for (std::size_t i = 0; i < block.size(); ++i) {
    if (i == 0 || i >= Attention::kMask)
      block[i] = slice_axis(in[i], in[i].ndim() - 2, first, length);
  }
  return block;
}

/// Those of q, k and v, for the queries from `first` on. The last operand is dy.
Exprs operand_gradients(const Attention& op, Operands in, Int first) {
  const Expr& scale = in[Attention::kScale];
  const Expr p = op.weights(in.first(in.size() - 1), first);
  const Expr by_scores = scores_gradient(op, in, p, in.back());
  return {make(Matmul{}, {by_scores, in[1]}) * scale,
          make(Matmul{.transpose_a = true}, {by_scores, in[0] * scale}),
          make(Matmul{.transpose_a = true}, {p, in.back()})};
}

Expr end_to_end(Exprs parts) {
  for (Expr& part : parts) part = part.reshape({elements(part)});
  return make(Concat{0}, parts);
}

}  // namespace

std::string Attention::attributes() const {
  return causal && has_mask ? "causal, masked" : causal ? "causal" : has_mask ? "masked" : "";
}

Type Attention::infer(Operands in) {
  const Expr& q = in[0];
  const Expr& k = in[1];
  const Expr& v = in[2];
  if (provably_differ(q.shape(-1), k.shape(-1)))
    fail<ShapeError>("q has the depth {} but k has {}", q.shape(-1), k.shape(-1));
  if (provably_differ(k.shape(-2), v.shape(-2)))
    fail<ShapeError>("k has {} keys but v has {} values", k.shape(-2), v.shape(-2));
  for (const Expr& other : {k, v}) {
    ExpectShape{matrices(leading_axes(q), other.shape(-2), other.shape(-1)), "k or v"}.check(other);
  }
  const ExpectShape scores{matrices(leading_axes(q), q.shape(-2), k.shape(-2)), "the mask"};
  for (const Expr& term : in.subspan(kMask)) scores.check(term);
  return {q.dtype(), matrices(leading_axes(q), q.shape(-2), v.shape(-1))};
}

AxisMap Attention::along(Operands in, int axis) {
  if (axis >= in[0].ndim() - 2) return {};
  Axes axes(in.size(), axis);
  axes[kScale] = kWhole;
  return axes;
}

Expr Attention::weights(Operands in, Int first) const {
  Expr scores = make(Matmul{.transpose_b = true}, {in[0] * in[kScale], in[1]});
  for (const Expr& bias : in.subspan(first_bias())) scores = scores + bias;
  if (has_mask) scores = where(in[kMask], scores, fill);
  if (causal) {
    const Expr query = expand_dims(arange(scores.shape(-2)) + first, {1});
    scores = where(less_equal(arange(scores.shape(-1)), query), scores, -HUGE_VAL);
  }
  if (zeros == Zeros::if_no_key) {
    // The softmax never sees such a row, whose NaN would reach the gradients.
    const Expr no_key = all(equal(scores, -HUGE_VAL), {.axis = -1, .keepdims = true});
    return where(no_key, 0, softmax(where(no_key, 0, scores)));
  }
  const Expr p = softmax(scores);
  return zeros == Zeros::if_nan ? where(isnan(p), 0, p) : p;
}

Expr Attention::expand(Operands in) const { return make(Matmul{}, {weights(in), in[2]}); }

Expr Attention::in_blocks(Operands in, Int queries) const {
  Exprs parts;
  for (Int first = 0; first < in[0].shape(-2).value(); first += queries)
    parts.push_back(make(Matmul{}, {weights(block_of(in, first, queries), first), in[2]}));
  return concat(parts, -2);
}

Exprs Attention::gradient(const Expr& y, const Expr& g) const {
  const Exprs& in = y.node().inputs;
  Exprs operands = in;
  operands.push_back(g);
  const Expr all = make(AttentionGrad{*this}, operands);
  Exprs parts;
  for (Size first = 0; const Expr& x : Operands(in).first(kScale))
    parts.push_back(make(Part{std::exchange(first, first + elements(x)), x.shape()}, {all}));
  // These store the scores, but are seldom asked for.
  const Expr by_scores = scores_gradient(*this, in, weights(in), g);
  parts.push_back(sum(make(Matmul{}, {by_scores, in[1]}) * in[0]));
  parts.resize(first_bias());
  parts.resize(in.size(), by_scores);
  return parts;
}

double Attention::flops(const Node& node) {
  const Int per_key = count(node.inputs[0]) + element_count(node.type.shape).value();
  return 2.0 * static_cast<double>(per_key) * static_cast<double>(node.inputs[1].shape(-2).value());
}

Expr AttentionGrad::expand(Operands in) const {
  return end_to_end(operand_gradients(attention, in, 0));
}

Expr AttentionGrad::in_blocks(Operands in, Int queries) const {
  Exprs by_queries;
  Expr by_keys, by_values;
  for (Int first = 0; first < in[0].shape(-2).value(); first += queries) {
    const Exprs parts = operand_gradients(attention, block_of(in, first, queries), first);
    by_queries.push_back(parts[0]);
    by_keys = first == 0 ? parts[1] : by_keys + parts[1];
    by_values = first == 0 ? parts[2] : by_values + parts[2];
  }
  return end_to_end({concat(by_queries, -2), by_keys, by_values});
}

double AttentionGrad::flops(const Node& node) {
  const Int per_key = 3 * count(node.inputs[0]) + 2 * count(node.inputs.back());
  return 2.0 * static_cast<double>(per_key) * static_cast<double>(node.inputs[1].shape(-2).value());
}

Expr attention(const Expr& q, const Expr& k, const Expr& v, const AttentionOptions& options) {
  return in_context("attention", [&] {
    if (std::min({q.ndim(), k.ndim(), v.ndim()}) < 2)
      fail<ShapeError>("q, k and v are {}, {} and {}, but must be (..., length, depth)", q, k, v);
    const Expr& mask = options.mask;
    if (mask && mask.dtype() != DType::boolean && !is_float(mask.dtype()))
      fail("the mask is {}, but must be bool, to choose keys, or floats, to be added", mask);
    const DType dtype = real_type(result_type(Exprs{q, k, v}));
    const DType compute = compute_type(dtype);
    Shape batch =
        broadcast_shapes(broadcast_shapes(leading_axes(q), leading_axes(k)), leading_axes(v));
    if (mask) batch = broadcast_shapes(batch, leading_axes(mask));
    Exprs in;
    for (const Expr& x : {q, k, v})
      in.push_back(stretch(x.astype(compute), matrices(batch, x.shape(-2), x.shape(-1))));
    in.push_back(options.scale ? full({}, *options.scale, compute)
                               : 1 / sqrt(full({}, maximum(q.shape(-1), 1), compute)));
    Attention op{.causal = options.causal};
    if (mask) {
      op.has_mask = mask.dtype() == DType::boolean;
      op.zeros = Attention::Zeros::if_no_key;
      in.push_back(in_context("the mask", [&] {
        return broadcast_to(op.has_mask ? mask : mask.astype(compute),
                            matrices(batch, q.shape(-2), k.shape(-2)));
      }));
    }
    return make(op, in).astype(dtype);
  });
}

}  // namespace faltung
