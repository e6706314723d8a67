// Finds softmax and the norms where a graph spells them out.
#include <faltung/array.h>
#include <faltung/elementwise.h>
#include <faltung/network.h>

#include "functions/norm.h"
#include "functions/softmax.h"
#include "ops/leaves.h"
#include "ops/map.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "passes/passes.h"
#include "passes/rules.h"

namespace faltung {
namespace {

using rules::before_broadcast;

/// What x reduces with this operation along this axis alone, or null.
Expr reduced(const Expr& x, Scalar op, int axis) {
  const auto* reduce = as<Reduce>(x);
  return reduce != nullptr && reduce->op == op && reduce->axes == Axes{axis} ? operand(x) : Expr();
}

bool is_uniformly(const Expr& x, const Size& wanted) {
  const Expr* source = &before_broadcast(x);
  if (as<Reshape>(*source)) source = &operand(*source);
  const auto* literal = as<Literal>(*source);
  const Size* size = literal != nullptr ? std::get_if<Size>(&literal->value) : nullptr;
  if (size != nullptr) return *size == wanted;
  const std::optional<double> value = uniform_value(x);
  return value && *value == static_cast<double>(wanted.value());
}

/// What x is the mean of along the last axis, or null.
Expr averaged(const Expr& x) {
  if (!is_map(x, Scalar::divide)) return {};
  const Expr terms = reduced(operand(x), Scalar::add, x.ndim() - 1);
  return terms && is_uniformly(operand(x, 1), terms.shape(-1)) ? terms : Expr();
}

/// If x is a - mean(a) along the last axis, a. Otherwise null.
Expr centered(const Expr& x) {
  if (!is_map(x, Scalar::subtract)) return {};
  const Expr terms = averaged(before_broadcast(operand(x, 1)));
  return terms && terms.is(operand(x)) ? terms : Expr();
}

/// What x is the square of, or null.
Expr squared(const Expr& x) {
  const bool times_itself = is_map(x, Scalar::multiply) && operand(x).is(operand(x, 1));
  return times_itself || is_map(x, Scalar::square) ? operand(x) : Expr();
}

struct Normalized {
  Expr source;
  double epsilon;
};

/// If x is (a - mean(a)) / sqrt(var(a) + epsilon) along the last axis.
std::optional<Normalized> normalized(const Expr& x) {
  const bool divides = is_map(x, Scalar::divide);
  if ((!divides && !is_map(x, Scalar::multiply)) || is_empty(x)) return {};
  const Expr source = centered(operand(x));
  if (!source) return {};
  Expr root = before_broadcast(operand(x, 1));
  if (!divides) {
    if (!is_map(root, Scalar::divide) || uniform_value(operand(root)) != 1) return {};
    root = Expr(operand(root, 1));
  }
  if (!is_map(root, Scalar::sqrt) || !is_map(operand(root), Scalar::add)) return {};
  const Expr squares = averaged(operand(operand(root)));
  const std::optional<double> epsilon = uniform_value(operand(operand(root), 1));
  const Expr distances = squares ? squared(squares) : Expr();
  const Expr other = distances ? centered(distances) : Expr();
  if (!epsilon || !other || !other.is(source)) return {};
  return Normalized{source, *epsilon};
}

/// If x is `value op vector`, where the vector runs along this axis, the two.
std::optional<std::pair<Expr, Expr>> with_vector(const Expr& x, Scalar op, int axis,
                                                 const Facts& facts) {
  if (!is_map(x, op) || x.ndim() == 0 || is_empty(x)) return {};
  for (const std::size_t i : {1, 0}) {
    const Expr& vector = operand(x, i);
    if (rules::varies_only_along(vector, axis) && facts.read_once(operand(x, 1 - i)))
      return std::pair{operand(x, 1 - i),
                       broadcast_to(before_broadcast(vector).reshape({-1}), {x.shape(axis)})};
  }
  return {};
}

/// Whether `center` is computed from the sum of `a` over these axes, as a mean is.
bool comes_from_sum(const Expr& center, const Expr& a, const Axes& axes) {
  for (const Expr* x = &center; !x->is(a) && !x->node().inputs.empty();) {
    const auto* op = as<Reduce>(*x);
    if (op != nullptr && operand(*x).is(a)) return op->op == Scalar::add && op->axes == axes;
    x = &operand(*x, is_map(*x, Scalar::multiply) && uniform_value(operand(*x)) ? 1 : 0);
  }
  return false;
}

/// If x is the sum of squared distances from a mean, (a - mean) itself. Otherwise null.
/// Any other centre is exact, so going by way of the rounded mean would cost accuracy.
Expr distances_of(const Expr& x) {
  const auto* op = as<Reduce>(x);
  if (op == nullptr || op->op != Scalar::add || x.dtype() != DType::float32 || op->axes.empty() ||
      op->axes.back() - op->axes.front() + 1 != std::ssize(op->axes) || is_empty(operand(x)))
    return {};
  const Expr distances = squared(operand(x));
  if (!distances || !is_map(distances, Scalar::subtract)) return {};
  const Expr& center = before_broadcast(operand(distances, 1));
  const auto is_constant = [&](int axis) { return center.shape(axis) == 1; };
  const bool is_mean = std::ranges::all_of(op->axes, is_constant) &&
                       comes_from_sum(center, operand(distances), op->axes);
  return is_mean ? distances : Expr();
}

}  // namespace

Exprs share_moments(const Exprs& outputs, const PassContext& context) {
  if (context.math == Math::strict) return outputs;
  // For each value, the axes of its variance, and then its Moments once they are made.
  NodeMap<std::pair<Axes, Expr>> wanted;
  for (const Expr& x : topological_order(outputs)) {
    if (const Expr distances = distances_of(x))
      wanted.emplace(&operand(distances).node(), {as<Reduce>(x)->axes, {}});
  }
  if (wanted.size() == 0 || !context.trace.allow("share_moments")) return outputs;
  return transform(outputs, [&](const Expr& x, Exprs operands) {
    Expr y = with_inputs(x, std::move(operands));
    const auto* op = as<Reduce>(x);
    if (op == nullptr || op->op != Scalar::add) return y;
    const Expr before = distances_of(x);
    const Node* source = &operand(before ? before : x).node();
    if (!wanted.contains(source) || wanted.at(source).first != op->axes) return y;
    const Expr distances = before ? squared(operand(y)) : Expr();
    Expr& moments = wanted[source].second;
    if (!moments) moments = make(Moments{op->axes}, {operand(distances ? distances : y)});
    Expr sums = make(Part{0, x.shape()}, {moments});
    if (!distances) return sums;
    // In a group norm the centre is the mean of several channels, and not this one's.
    const Size terms = element_count(permuted(distances.shape(), op->axes));
    const Expr offset = sums / terms - before_broadcast(operand(distances, 1));
    return make(Part{elements(x), x.shape()}, {moments}) + square(offset) * terms;
  });
}

namespace rules {

// exp(a - max(a)) / sum(exp(a - max(a)))
Expr spelled_softmax(const Expr& x, const Facts& facts) {
  if (facts.math() == Math::strict || !is_map(x, Scalar::divide) ||
      !is_map(operand(x), Scalar::exp))
    return {};
  const Expr& shifted = operand(operand(x));
  const Expr& total = before_broadcast(operand(x, 1));
  const auto* op = as<Reduce>(total);
  if (op == nullptr || op->axes.size() != 1 || !is_map(shifted, Scalar::subtract)) return {};
  const Expr terms = reduced(total, Scalar::add, op->axes[0]);
  const Expr source = reduced(before_broadcast(operand(shifted, 1)), Scalar::maximum, op->axes[0]);
  if (!terms || !source || !terms.is(operand(x)) || !source.is(operand(shifted))) return {};
  return make(Softmax{op->axes[0], false}, {source});
}

// The scale tells it from an instance norm of one axis, which is better left channels-last.
Expr spelled_layer_norm(const Expr& x, const Facts& facts) {
  const auto scaled = with_vector(x, Scalar::multiply, x.ndim() - 1, facts);
  if (facts.math() == Math::strict || !scaled) return {};
  const auto& [value, scale] = *scaled;
  const std::optional<Normalized> norm = normalized(value);
  if (!norm) return {};
  return make(LayerNorm{norm->epsilon}, {norm->source, scale, zeros_like(scale)});
}

Expr bias_into_layer_norm(const Expr& x, const Facts& facts) {
  const auto shifted = with_vector(x, Scalar::add, x.ndim() - 1, facts);
  if (facts.math() == Math::strict || !shifted || !as<LayerNorm>(shifted->first)) return {};
  const auto& [norm, bias] = *shifted;
  return with_inputs(norm, {operand(norm), operand(norm, 1), operand(norm, 2) + bias});
}

// PyTorch writes a group norm as an instance norm of x reshaped to (N, groups, the rest). The
// reshapes would force x out of its layout.
Expr spelled_group_norm(const Expr& x, const Facts& facts) {
  if (facts.math() == Math::strict || !as<Reshape>(x) || x.ndim() < 3 || operand(x).ndim() != 3 ||
      !facts.read_once(operand(x)))
    return {};
  Expr value = operand(x);
  const auto peel = [&](Scalar op) {
    const auto parts = with_vector(value, op, 1, facts);
    if (!parts) return Expr();
    value = parts->first;
    return parts->second;
  };
  const Expr bias = peel(Scalar::add);
  const Expr scale = peel(Scalar::multiply);
  const std::optional<Normalized> norm = normalized(value);
  if (!norm || !as<Reshape>(norm->source)) return {};
  const Expr& source = operand(norm->source);
  const Int groups = value.shape(1).value();
  if (source.shape() != x.shape() || value.shape(0) != x.shape(0) ||
      x.shape(1).value() % groups != 0)
    return {};
  const auto per_channel = [&](const Expr& each) {
    if (!each) return each;
    return broadcast_to(each.reshape({groups, 1}), {groups, x.shape(1).value() / groups})
        .reshape({-1});
  };
  return group_norm(source, groups, per_channel(scale), per_channel(bias), {norm->epsilon});
}

}  // namespace rules
}  // namespace faltung
