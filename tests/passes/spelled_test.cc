// Attention, softmax and the norms are found where a graph spells them out, and only there.
#include <cmath>

#include "support/rewrites.h"

namespace faltung::test {
namespace {

class Spelled : public Rewrites {
 protected:
  Expr weights(const Extents& shape) { return parameter(random_tensor(rng, shape)); }
  Expr scores() const { return matmul(q, swapaxes(k, -1, -2)); }
  Expr attend(const Expr& scores) const { return matmul(softmax(scores), v); }

  Expr q = tanh(x), k = sin(x), v = cos(x);
};

TEST_F(Spelled, AttentionWithScalesBiasesAndMasks) {
  const Expr bias = weights({4, 6, 6});
  const Expr mask = less(weights({2, 1, 1, 6}), 0.5);
  const Expr windows = (scores() + bias).reshape({1, 2, 4, 6, 6}) + weights({2, 1, 6, 6});
  const Expr p = softmax(scores() + where(less(bias, -1), 0, -HUGE_VAL));
  for (const Expr& y :
       {attend(scores()), attend(scores() * 0.3), attend(scores() / weights({1})),
        attend(matmul(q * 0.5, swapaxes(k, -1, -2) * 0.7)), attend((bias + scores() * 2) / 3),
        attend(where(mask, scores() + bias, -1e9)), attend(where(mask, -1e4, scores())),
        attend(where(less(bias, 9), -7, scores())), attend(windows.reshape({2, 4, 6, 6})),
        matmul(where(isnan(p), 0, p), v),
        matmul(swapaxes(v, -1, -2), swapaxes(softmax(scores()), -1, -2)),
        attend(matmul(q, swapaxes(k[{0}], -1, -2)))}) {
    EXPECT_EQ(count("spelled_attention", {y}), 1) << to_string(y);
  }
}

TEST_F(Spelled, WhatOnlyLooksLikeAttention) {
  const Expr p = softmax(scores());
  const Expr shared = scores();
  EXPECT_SPARES("spelled_attention", {matmul(p, v), p});
  EXPECT_SPARES("spelled_attention", {attend(shared), shared});
  EXPECT_SPARES("spelled_attention", {attend(scores())}, {.math = Math::strict});
  for (const Expr& y :
       {matmul(softmax(scores(), 2), v), matmul(log_softmax(scores()), v),
        matmul(swapaxes(p, -1, -2), v), attend(scores() * weights({6})), attend(1 / (9 + scores())),
        attend(tanh(scores())),
        attend(scores().reshape({2, 4, 36}).transpose({1, 0, 2}).reshape({2, 4, 6, 6}))}) {
    EXPECT_SPARES("spelled_attention", {y});
  }
}

TEST_F(Spelled, HeadsAndWindowsCopyNothing) {
  const Expr qkv = matmul(x.reshape({2, 24, 5}), weights({5, 18}));
  const Expr heads = qkv.reshape({2, 24, 3, 2, 3}).transpose({2, 0, 3, 1, 4});
  const Expr p = softmax(matmul(heads[{0}], swapaxes(heads[{1}], -1, -2)) / 3);
  const Expr joined = swapaxes(matmul(p, heads[{2}]), 1, 2).reshape({2, 24, 6});
  EXPECT_THAT(ops({joined}), ElementsAre("matmul", "attention"));
  EXPECT_THAT(ops({joined, p}), Not(::testing::Contains("transpose")));
  const Expr windows =
      x.reshape({2, 2, 2, 2, 3, 5}).transpose({0, 1, 3, 2, 4, 5}).reshape({8, 6, 5});
  EXPECT_THAT(ops({tanh(matmul(windows, weights({5, 7})))}), ElementsAre("matmul"));
  EXPECT_SPARES("read_view", {matmul(x.transpose({3, 2, 1, 0}), weights({2, 7}))});
  EXPECT_SPARES("write_transposed", {scores().transpose({3, 1, 2, 0})});
  EXPECT_SPARES("write_transposed", {flip(scores(), {1})});
}

TEST_F(Spelled, Softmax) {
  const auto spelled = [&](int top_axis, int sum_axis) {
    const Expr e = exp(x - max(x, {.axis = top_axis, .keepdims = true}));
    return e / sum(e, {.axis = sum_axis, .keepdims = true});
  };
  EXPECT_THAT(ops({spelled(3, 3), spelled(1, 1)}), ElementsAre("softmax", "softmax"));
  EXPECT_SPARES("spelled_softmax", {spelled(2, 3)});
}

TEST_F(Spelled, LayerNorm) {
  const auto normalized = [&](int axis, double ddof = 0) {
    const ReduceOptions along{.axis = axis, .keepdims = true};
    const Expr centered = x - mean(x, along);
    const Expr variance =
        sum(power(centered, 2), along) / (static_cast<double>(x.shape(axis).value()) - ddof);
    return centered / sqrt(variance + 1e-3);
  };
  EXPECT_THAT(ops({normalized(3) * weights({5}) + weights({5})}), ElementsAre("layer_norm"));
  EXPECT_SPARES("spelled_layer_norm", {normalized(2) * weights({5})});
  EXPECT_SPARES("spelled_layer_norm", {normalized(3, 1) * weights({5})});
  EXPECT_SPARES("spelled_layer_norm", {normalized(3) * c});
  EXPECT_SPARES("bias_into_layer_norm", {layer_norm(x) + c});
}

TEST_F(Spelled, GroupNormKeepsTheLayout) {
  const auto in_groups = [&](int groups) {
    return group_norm(y.reshape({2, groups, -1}), groups, weights({groups}), weights({groups}));
  };
  const Outputs spelled = {conv(in_groups(2).reshape(y.shape()) * c, w)};
  EXPECT_FIRES("spelled_group_norm", spelled);
  EXPECT_THAT(ops(spelled), Not(::testing::Contains("transpose")));
  EXPECT_SPARES("spelled_group_norm", {in_groups(3).reshape(y.shape())});
  EXPECT_SPARES("spelled_group_norm", {in_groups(2).reshape({2, 4, 5, 6})});
}

TEST_F(Spelled, AMeanAndItsVarianceTakeOnePass) {
  for (const Expr& norm :
       {group_norm(y, 4), group_norm(y + 10, 2), batch_norm(y), var(x, {.axis = 2})})
    EXPECT_THAT(ops({norm}), ::testing::Contains("moments").Times(1));
  EXPECT_SPARES("share_moments", {sum(square(x - q), {.axis = 2})});
  EXPECT_SPARES("share_moments",
                {sum(square(x - max(x, {.axis = 2, .keepdims = true})), {.axis = 2})});
  EXPECT_SPARES("share_moments",
                {sum(square(x - mean(q, {.axis = 2, .keepdims = true})), {.axis = 2})});
  EXPECT_SPARES("share_moments", {group_norm(y, 2)}, {.math = Math::strict});
}

}  // namespace
}  // namespace faltung::test
