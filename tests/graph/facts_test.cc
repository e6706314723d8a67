// What operations state about themselves, against what they compute.
#include "graph/walk.h"
#include "ops/leaves.h"
#include "ops/movement.h"
#include "passes/fused.h"
#include "runtime/reference.h"
#include "support/testing.h"

namespace faltung::test {
namespace {

/// If the node maps this axis, swapping the halves of the operands' axes must swap the result's.
bool check_axis(const Expr& y, int axis, const NodeMap<Tensor>& values) {
  const AxisMap map = y.node().op->along(y.node().inputs, axis);
  if (!map || y.shape(axis).value() % 2 != 0) return false;
  const auto swapped = [](const Tensor& value, int along) {
    if (along == kWhole) return value;
    const Expr x = constant(value);
    const Int half = value.shape()[along] / 2;
    return evaluate(
        concat({slice_axis(x, along, half, half), slice_axis(x, along, 0, half)}, along));
  };
  Exprs operands;
  for (std::size_t i = 0; i < map->size(); ++i) {
    const Expr& x = operand(y, i);
    if ((*map)[i] != kWhole && x.shape((*map)[i]).value() % 2 != 0) return false;
    operands.push_back(constant(swapped(values.at(&x.node()), (*map)[i])));
  }
  EXPECT_TRUE(close(evaluate(with_inputs(y, operands)), swapped(values.at(&y.node()), axis), 1e-12))
      << y.node().op->name() << ", axis " << axis;
  return true;
}

TEST(Facts, AxisMapsHold) {
  Rng rng(1);
  const auto random = [&](const Extents& shape) {
    return constant(random_tensor(rng, shape, DType::float64));
  };
  const Expr x = random({2, 4, 6, 6});
  const Expr each = random({4});
  const Expr ids = argmax(x, {.axis = 1, .keepdims = true});
  const Exprs outputs = {conv(x, random({6, 4, 3, 3})),
                         conv(x, random({6, 2, 3, 3}), {.groups = 2}),
                         conv_input_grad(x, random({4, 2, 3, 3}), {8, 8}),
                         conv_weight_grad(x, x, {1, 1}),
                         max_pool(x, 3),
                         softmax(x, 2),
                         layer_norm(x, random({6})),
                         batch_norm(x, each, each, each, abs(each)),
                         matmul(x, x.transpose({0, 1, 3, 2})),
                         x.reshape({8, 36}),
                         x.reshape({2, 2, 2, 36}),
                         x.reshape({4, 72}),
                         cumsum(x, 3),
                         concat({x, x}, 1),
                         slice_axis(x, 2, 1, 4),
                         pad_axis(x, 3, 1, 8),
                         clip(x, -1, 1),
                         take_along_axis(x, ids, 1),
                         take(each, ids.reshape({-1}), 0),
                         put_along_axis(x, ids, 1, 1)};
  NodeMap<Tensor> values;
  int mapped = 0;
  for (const Expr& y : topological_order(outputs)) {
    values[&y.node()] = evaluate(y);
    for (int axis = 0; axis < y.ndim(); ++axis) mapped += check_axis(y, axis, values) ? 1 : 0;
  }
  EXPECT_GT(mapped, 50);
}

TEST(Facts, KeysSeeEveryAttributeAndNothingElse) {
  const auto key = [](auto op) { return make_op(std::move(op))->key(); };
  const Size n("n");
  EXPECT_EQ(key(Reshape{{n + 1, 2}}), key(Reshape{{1 + n, 2}}));
  EXPECT_NE(key(Reshape{{n, 2}}), key(Reshape{{Size("m"), 2}}));
  EXPECT_NE(key(Reshape{{n, 2}}), key(Reshape{{2, n}}));
  // A size may have any name, even one that reads as two sizes.
  EXPECT_NE(key(Reshape{{Size("a,b")}}), key(Reshape{{Size("a"), Size("b")}}));
  EXPECT_NE(key(Slice{{0}, {1}, {2}}), key(Pad{{0}, {1}, {2}}));
  EXPECT_NE(key(Literal{DType::float32, 0.0}), key(Literal{DType::float32, -0.0}));
  const OpPtr product = make_op(Concat{0});
  EXPECT_EQ(key(WithEpilogue{product}), key(WithEpilogue{make_op(Concat{0})}));
  EXPECT_NE(key(WithEpilogue{product}), key(WithEpilogue{make_op(Concat{1})}));
}

}  // namespace
}  // namespace faltung::test
