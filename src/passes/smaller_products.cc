// A 1x1 convolution mixes channels, and resizing and average pooling mix pixels. Either may come
// first, so the convolution goes where there are fewer pixels.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/pool.h"
#include "functions/resize.h"
#include "ops/conv.h"
#include "ops/movement.h"
#include "passes/rules.h"

namespace faltung::rules {
namespace {

bool is_pointwise(const Expr& x, const Facts& facts) {
  const auto* op = as<Conv>(x);
  if (op == nullptr || op->pass != ConvPass::forward || op->layouts.x != Channels::last ||
      facts.math() == Math::strict || op->groups != 1 || is_empty(x))
    return false;
  const Shape none(op->window.rank(), 0);
  return product(op->window.stride) == 1 && op->window.before == none && op->window.after == none &&
         element_count(spatial_shape(operand(x, 1), "w")) == 1;
}

/// Whether a convolution to so many channels is cheaper before x than after it.
bool is_enlarged(const Expr& x, const Size& outputs, const Facts& facts) {
  if (!enlarges(x) || !facts.read_once(x) || as<Resample>(x)->axis == x.ndim() - 1) return false;
  // Enlarging a channel costs about as much as this many multiply-adds for each pixel.
  constexpr Int kEnlarging = 16;
  const Size& inputs = x.shape(-1);
  const Size saved = inputs * outputs * (elements(x) - elements(operand(x)));
  return provably_less(
      kEnlarging * maximum(outputs - inputs, floor_divide(outputs, 2)) * elements(x), saved);
}

}  // namespace

Expr conv_before_enlarging(const Expr& x, const Facts& facts) {
  if (!is_pointwise(x, facts) || !is_enlarged(operand(x), x.shape(-1), facts)) return {};
  Exprs in = operand(x).node().inputs;
  in[0] = with_inputs(x, {in[0], operand(x, 1)});
  return with_inputs(operand(x), in);
}

// The convolution of concatenated channels is the sum of those of the parts. This splits off a part
// that the rule above can move.
Expr conv_of_each_part(const Expr& x, const Facts& facts) {
  if (!is_pointwise(x, facts) || !facts.read_once(operand(x)) || !facts.fixed(operand(x, 1)))
    return {};
  const auto* op = as<Concat>(operand(x));
  if (op == nullptr || op->axis != x.ndim() - 1) return {};
  Exprs rest, rest_weights, terms;
  Size first = 0;
  for (const Expr& part : operand(x).node().inputs) {
    const Expr w = slice_axis(operand(x, 1), 1, first, part.shape(-1));
    first = first + part.shape(-1);
    if (is_enlarged(part, x.shape(-1), facts)) {
      terms.push_back(with_inputs(x, {part, w}));
    } else {
      rest.push_back(part);
      rest_weights.push_back(w);
    }
  }
  if (terms.empty()) return {};
  if (!rest.empty()) terms.push_back(with_inputs(x, {concat(rest, -1), concat(rest_weights, 1)}));
  // The convolution of the rest comes last, where its epilogue takes the others and what follows.
  Expr sum = terms[0];
  for (std::size_t i = 1; i < terms.size(); ++i) sum = terms[i] + sum;
  return sum;
}

Expr pool_before_conv(const Expr& x, const Facts& facts) {
  const auto* op = as<Pool>(x);
  if (op == nullptr || op->is_max || op->layouts.x != Channels::last) return {};
  const Expr& conv = operand(x);
  if (!is_pointwise(conv, facts) || !facts.read_once(conv) ||
      provably_less(elements(conv), 2 * elements(x)))
    return {};
  const Expr pooled = with_inputs(x, {operand(conv)});
  return with_inputs(conv, {pooled, operand(conv, 1)});
}

}  // namespace faltung::rules
