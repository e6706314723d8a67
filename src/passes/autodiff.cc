// Reverse-mode differentiation. The rules for each operation are with the operation.
#include <faltung/array.h>
#include <faltung/elementwise.h>
#include <faltung/grad.h>

#include "functions/promote.h"
#include "functions/softmax.h"
#include "graph/walk.h"
#include "ops/annotations.h"
#include "ops/leaves.h"
#include "passes/rules.h"

namespace faltung {
namespace {

void check_wrt(const Exprs& outputs, const Exprs& wrt) {
  NodeSet graph;
  for (const Expr& x : topological_order(outputs)) graph.insert(&x.node());
  for (const Expr& x : wrt) {
    if (!is_float(x.dtype()))
      fail("there is no derivative with respect to {}{}", x, in_node(x.name()));
    if (graph.contains(&x.node()) || as<Input>(x) || is_parameter(x)) continue;
    // Zeros would hide the usual causes.
    fail("{}{} is no part of the graph that is differentiated; give {}", x, in_node(x.name()),
         as<Constant>(x) ? "the input or the parameter itself, not its data"
                         : "the very expression that the graph was built from, not one like it");
  }
}

/// The directions, checked against the values that they belong to.
Exprs matched(const Exprs& directions, const Exprs& values, std::string_view what) {
  if (directions.size() != values.size())
    fail("there are {} {}s for {} values", directions.size(), what, values.size());
  Exprs result;
  for (std::size_t i = 0; i < values.size(); ++i) {
    result.push_back(expect_shape(directions[i], values[i].shape(), text("{} {}", what, i))
                         .astype(values[i].dtype()));
  }
  return result;
}

/// The nodes of y's stable form, outermost first. The gradient of log(sigmoid(x)) as it is written
/// is 0 / 0 where its value is sound. There are none if the form skips a value that is asked for.
Exprs stable_chain(const Expr& y, const NodeSet& varying, const Exprs& wrt) {
  const auto varies = [&](const Expr& x) { return varying.contains(&x.node()); };
  const auto asked = [&](const Expr& x) {
    return std::ranges::any_of(wrt, [&](const Expr& each) { return each.is(x); });
  };
  Exprs chain;
  Expr source = rules::stable_form(y);
  for (; source && !varies(source) && source.node().inputs.size() == 1; source = operand(source))
    chain.push_back(source);
  if (chain.empty() || uniform_value(source) || asked(operand(y))) return {};
  for (const Expr& term : operand(y).node().inputs) {
    if (!varies(term) || term.is(source)) continue;
    if (asked(term) || !operand(term).is(source)) return {};
  }
  return chain;
}

/// The gradients, as values that make the forward pass's updates even if they read none of it.
Exprs with_updates_of(const Exprs& forward, Exprs gradients) {
  Exprs updates;
  for (const Expr& x : forward) {
    if (!as<WithUpdate>(x)) continue;
    updates.push_back(make(WithUpdate{}, {operand(x, 1), operand(x, 1), operand(x, 2)}));
  }
  if (updates.empty()) return gradients;
  // One node for all, so that the graph does not grow as updates times gradients.
  const Expr all = make(WithUpdatesOf{}, updates);
  for (Expr& g : gradients) g = make(WithUpdatesOf{}, {g, all});
  return gradients;
}

/// The order, in which each attention that is spelled out comes after its nodes as one operation.
/// `forms` gets the last of those. Its gradient needs none of the scores.
Exprs with_attention_forms(const Exprs& order, const Exprs& outputs, const Exprs& wrt,
                           NodeMap<Expr>& forms) {
  // The gradients of the values inside it would be lost.
  const auto is_leaf = [](const Expr& x) { return x.node().inputs.empty(); };
  const auto is_softmax = [](const Expr& x) { return as<Softmax>(x) != nullptr; };
  if (!std::ranges::all_of(wrt, is_leaf) || std::ranges::none_of(order, is_softmax)) return order;
  Trace trace;
  PassContext context{Math::standard, {}, trace};
  for (const Expr& x : wrt) context.updated.insert(&x.node());
  const Facts facts(order, outputs, context);
  Exprs all;
  for (const Expr& x : order) {
    const NameScope scope(x.name());
    if (const Expr form = rules::spelled_attention(x, facts))
      all.push_back(forms[&x.node()] = form);
    all.push_back(x);
  }
  return topological_order(all);
}

Exprs pull_back(const Exprs& outputs, const Exprs& wrt, const Exprs& cotangents) {
  NodeMap<Expr> forms;
  const Exprs order = with_attention_forms(topological_order(outputs), outputs, wrt, forms);
  NodeSet varying;
  for (const Expr& x : wrt) varying.insert(&x.node());
  const auto varies = [&](const Expr& x) { return varying.contains(&x.node()); };
  for (const Expr& x : order) {
    if (is_float(x.dtype()) && std::ranges::any_of(x.node().inputs, varies))
      varying.insert(&x.node());
  }

  NodeMap<Expr> gradients;
  const auto accumulate = [&](const Expr& x, const Expr& g) {
    if (!g || !varies(x)) return;
    // The rules rely on g having the very sizes of x: an unknown one, even if 1, would not
    // broadcast.
    const Expr term = expect_shape(g, x.shape(), "a gradient");
    Expr& total = gradients[&x.node()];
    total = total ? total + term : term;
  };
  for (std::size_t i = 0; i < outputs.size(); ++i) accumulate(outputs[i], cotangents[i]);
  for (std::size_t i = order.size(); i-- > 0;) {
    const Expr& y = order[i];
    const Exprs& inputs = y.node().inputs;
    if (!gradients.contains(&y.node()) || std::ranges::none_of(inputs, varies)) continue;
    const NameScope scope(y.name());
    if (const Expr* form = forms.find(&y.node())) {
      accumulate(*form, Expr(gradients.at(&y.node())));
      continue;
    }
    if (const Exprs chain = stable_chain(y, varying, wrt); !chain.empty()) {
      Expr g = gradients.at(&y.node());
      for (const Expr& link : chain) g = link.node().op->gradient(link, g)[0];
      accumulate(operand(chain.back()), g);
      continue;
    }
    const Exprs parts = y.node().op->gradient(y, gradients.at(&y.node()));
    if (parts.size() != inputs.size()) bug("{} has no gradient", y.node().op->name());
    for (std::size_t k = 0; k < inputs.size(); ++k) accumulate(inputs[k], parts[k]);
  }

  Exprs result;
  for (const Expr& x : wrt)
    result.push_back(gradients.contains(&x.node()) ? gradients.at(&x.node()) : zeros_like(x));
  return with_updates_of(order, result);
}

}  // namespace

Expr stop_gradient(const Expr& x) { return make(StopGradient{}, {x}); }

bool has_grad(const Expr& y, const Exprs& wrt) {
  NodeSet wanted;
  for (const Expr& x : wrt) wanted.insert(&x.node());
  const auto is_wanted = [&](const Expr& x) { return wanted.contains(&x.node()); };
  const auto blocks = [&](const Expr& x) {
    return !is_float(x.dtype()) || (as<StopGradient>(x) && !is_wanted(x));
  };
  return std::ranges::any_of(topological_order({y}, blocks), is_wanted);
}

Exprs grad(const Expr& scalar, const Exprs& wrt) {
  return in_context("grad", [&] {
    if (scalar.ndim() != 0) fail<ShapeError>("{} is not a scalar; sum it, or use vjp", scalar);
    if (!is_float(scalar.dtype())) fail("{} has no derivative", scalar);
    check_wrt({scalar}, wrt);
    return pull_back({scalar}, wrt, {ones_like(scalar)});
  });
}

Exprs vjp(const Exprs& outputs, const Exprs& wrt, const Exprs& cotangents) {
  return in_context("vjp", [&] {
    check_wrt(outputs, wrt);
    return pull_back(outputs, wrt, matched(cotangents, outputs, "cotangent"));
  });
}

// A vjp is linear in its cotangents, so its own vjp with respect to them is the jvp.
Exprs jvp(const Exprs& outputs, const Exprs& wrt, const Exprs& tangents) {
  return in_context("jvp", [&] {
    check_wrt(outputs, wrt);
    Exprs cotangents;
    for (const Expr& y : outputs) cotangents.push_back(stop_gradient(zeros_like(y)));
    return pull_back(pull_back(outputs, wrt, cotangents), cotangents,
                     matched(tangents, wrt, "tangent"));
  });
}

}  // namespace faltung
