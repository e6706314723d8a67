#include "onnx/loop_body.h"

#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/loop.h"
#include "graph/walk.h"
#include "ops/annotations.h"
#include "ops/leaves.h"
#include "ops/movement.h"
#include "passes/passes.h"

namespace faltung::onnx {
namespace {

// A Loop's results all have one float type. A wide integer travels in it as three digits.
constexpr Int kDigits = 3, kBase = Int{1} << 22;

bool has_digits(DType dtype) { return !is_float(dtype) && item_size(dtype) > 2; }

Expr encoded(const Expr& x, DType carrier) {
  if (!has_digits(x.dtype())) return x.astype(carrier);
  const Expr whole = expand_dims(x.astype(DType::int64), {-1});
  return remainder(floor_divide(whole, power(kBase, arange(kDigits))), kBase).astype(carrier);
}

Expr decoded(const Expr& x, DType dtype) {
  if (!has_digits(dtype)) return x.astype(dtype);
  return sum(x.astype(DType::int64) * power(kBase, arange(kDigits)), {.axis = -1}).astype(dtype);
}

/// What the outputs read that is the same in every iteration, and so is computed before the first.
Exprs invariants(const Exprs& inputs, const Exprs& outputs) {
  NodeSet varying;
  for (const Expr& x : inputs) varying.insert(&x.node());
  const auto varies = [&](const Expr& x) { return varying.contains(&x.node()); };
  for (const Expr& x : topological_order(outputs)) {
    if (std::ranges::any_of(x.node().inputs, varies)) varying.insert(&x.node());
  }
  Exprs found;
  NodeSet listed;
  topological_order(outputs, [&](const Expr& x) {
    if (varies(x) || as<Broadcast>(x) || uniform_value(x)) return false;
    if (listed.insert(&x.node())) found.push_back(x);
    return true;
  });
  return found;
}

}  // namespace

std::optional<LoopBody> LoopBody::of(Call& in, const Step& step, const std::vector<Value>& operands,
                                     std::size_t states) {
  const std::optional<Shape> sizes = in.sizes_for_loops();
  const auto is_plain = [](const Value& x) {
    return x.sequence() == nullptr && x.narrow() == nullptr;
  };
  if (!sizes || !std::ranges::all_of(operands, is_plain)) return {};
  LoopBody body;
  body.states_ = states;
  for (const Size& size : *sizes) {
    // The body holds sizes, so asking for a value marks the graph as one for these sizes alone.
    if (size.known()) size.value();
    if (!size.known() && !size.name()) return {};
    if (!size.known() && !contains(body.unknown_, size)) body.unknown_.push_back(size);
  }
  for (const Value& x : operands) body.inputs_.push_back(input("", x.shape(), x.dtype()));
  const auto results = in.attempt([&] { return step({body.inputs_.begin(), body.inputs_.end()}); });
  if (!results || results->size() < states || !std::ranges::all_of(*results, is_plain)) return {};
  for (const Value& y : *results) body.outputs_.push_back(y.expr());
  for (std::size_t i = 0; i < states; ++i) {
    const Expr& next = body.outputs_[i];
    if (next.shape() != operands[i].shape() || next.dtype() != operands[i].dtype()) return {};
  }
  const auto has_effect = [](const Expr& x) { return as<WithUpdate>(x) != nullptr; };
  if (std::ranges::any_of(topological_order(body.outputs_), has_effect)) return {};
  return body;
}

Exprs LoopBody::repeat(const Exprs& operands) const {
  const bool is_double = std::ranges::count(outputs_, DType::float64, &Expr::dtype) > 0;
  const DType carrier = is_double ? DType::float64 : DType::float32;
  const Exprs shared = invariants(inputs_, outputs_);
  Exprs leaves = inputs_;
  Exprs cut = shared;
  for (Expr& x : cut) leaves.push_back(x = input("", x.shape(), x.dtype()));
  const Exprs outputs = replace(outputs_, shared, cut);

  Exprs all = operands;
  for (std::size_t i = 0; i < states_; ++i) all[i] = encoded(all[i], carrier);
  all.insert(all.end(), shared.begin(), shared.end());
  // These tell the body the values of its unknown sizes.
  for (const Size& size : unknown_) all.push_back(zeros({0, size}, DType::boolean));
  // The Loop's type is that of its first operand, so there is always a state.
  all.insert(all.begin(), zeros({1}, carrier));

  const auto step = [=, states = states_, unknown = unknown_](Operands given) {
    Exprs now(given.begin() + 1, given.begin() + 1 + std::ssize(leaves));
    for (std::size_t i = 0; i < states; ++i) now[i] = decoded(now[i], leaves[i].dtype());
    Bindings sizes;
    for (std::size_t i = 0; i < unknown.size(); ++i) {
      const Size& size = given.last(unknown.size())[i].shape(1);
      if (size.known()) sizes[to_string(unknown[i])] = size.value();
    }
    Exprs results =
        sizes.empty() ? replace(outputs, leaves, now) : bind_sizes(outputs, leaves, now, sizes);
    for (Expr& y : results) y = encoded(y, carrier);
    results.insert(results.begin(), given[0]);
    return results;
  };
  const Loop loop{std::make_shared<Loop::Body>(step), 1 + states_, operands.size() - states_};
  Exprs results = loop(all);
  results.erase(results.begin());
  for (std::size_t i = 0; i < results.size(); ++i)
    results[i] = decoded(results[i], outputs_[i].dtype());
  return results;
}

}  // namespace faltung::onnx
