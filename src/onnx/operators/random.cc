// Random numbers and dropout. They draw from the caller's source, so a node's seed is not used.
#include <faltung/array.h>
#include <faltung/elementwise.h>
#include <faltung/network.h>

#include "functions/promote.h"
#include "onnx/operators.h"
#include "onnx/operators/inputs.h"
#include "ops/leaves.h"

namespace faltung::onnx {
namespace {

Operator::Convert draw(bool is_normal, bool like_input) {
  return [=](Call& in) {
    in.accept("seed");
    const Shape shape = like_input ? in.value(0).shape() : to_shape(in.get<Extents>("shape"));
    const DType dtype = element_type(
        in.integer("dtype", element_number(like_input ? in.value(0).dtype() : DType::float32)));
    return is_normal ? in.random().normal(shape, in.real("mean", 0), in.real("scale", 1), dtype)
                     : in.random().uniform(shape, in.real("low", 0), in.real("high", 1), dtype);
  };
}

Expr bernoulli(Call& in) {
  in.accept("seed");
  const Expr p = floats(in, 0);
  return in.random().bernoulli(p.shape(), p,
                               element_type(in.integer("dtype", element_number(p.dtype()))));
}

Expr multinomial(Call& in) {
  in.accept("seed");
  with_axes(in, 0, 2);
  const Int samples = in.find<Int>("sample_size") ? positive(in, "sample_size") : 1;
  const Expr totals = cumsum(softmax(floats(in, 0).astype(DType::float32), 1), 1);
  const Expr draws = in.random().uniform({totals.shape(0), samples, 1});
  // A draw is below 1, so the last total is never passed, and a class of weight 0 never chosen.
  const Expr shares = expand_dims(totals / totals[{Range{}, Range{-1}}], {1});
  const Expr passed = less_equal(shares, draws);
  return sum(passed, {.axis = 2})
      .astype(element_type(in.integer("dtype", element_number(DType::int32))));
}

/// Whether the node drops, as a scalar; nothing if it is known not to. `load` has taken every node
/// out of training mode whose mode is fixed and whose mask is not read.
Expr dropping(Call& in) {
  Expr on;
  if (!in.flag("is_test", in.opset() >= 7) && in.opset() < 7) on = full({}, true);
  if (in.opset() >= 12 && in.has(2)) on = one_element(in, 2);
  if (in.training()) return full({}, true);
  return on && uniform_value(on) != 0 ? on : Expr();
}

Outputs dropout_operator(Call& in) {
  const Expr x = floats(in, 0);
  Expr ratio = full({}, in.real("ratio", 0.5));
  if (in.opset() >= 12) {
    in.accept("seed");
    if (in.has(1)) ratio = one_element(in, 1);
  }
  const DType mask_type = in.opset() < 10 ? x.dtype() : DType::boolean;
  const Expr on = dropping(in);
  const std::optional<double> fixed = uniform_value(ratio);
  if (!on || fixed == 0) return {x, ones(x.shape(), mask_type)};
  if (fixed && !(*fixed > 0 && *fixed < 1)) {
    fail<ModelError>("the ratio is {}, but must be at least 0 and below 1", *fixed);
  }
  ratio = where(on, ratio, 0).astype(DType::float32);
  const Expr kept = greater_equal(in.random().uniform(x.shape()), ratio);
  const auto scaled = [&](const Expr& v) { return v * (1 / (1 - ratio.astype(v.dtype()))); };
  return {where(kept, in_real_type(x, scaled), 0), kept.astype(mask_type)};
}

}  // namespace

Operators random_operators() {
  return {
      {"Dropout", 6, "-s", dropout_operator},
      {"Bernoulli", 15, "-", bernoulli},
      {"Multinomial", 7, "-", multinomial},
      {"RandomNormal", 1, "-", draw(true, false)},
      {"RandomNormalLike", 1, "-", draw(true, true)},
      {"RandomUniform", 1, "-", draw(false, false)},
      {"RandomUniformLike", 1, "-", draw(false, true)},
  };
}

}  // namespace faltung::onnx
