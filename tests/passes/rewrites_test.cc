// Every rewrite, on a graph where it must fire and on one like it where it would be wrong.
#include "support/rewrites.h"

#include <cmath>

namespace faltung::test {
namespace {

TEST_F(Rewrites, Sharing) {
  EXPECT_FIRES("share", {tanh(x * 2) + tanh(x * 2)});
  EXPECT_THAT(ops({y + conv(x, w, {.padding = 1})}), ElementsAre("conv", "transpose"));
  EXPECT_THAT(ops({y, conv(x, w, {.padding = 1, .flip = true})}), ElementsAre("conv", "conv"));
  const Expr t = m.transpose();
  EXPECT_SPARES("share", {m - t, t - m, sum(m, {0}), sum(m, {1})});
}

TEST_F(Rewrites, Identities) {
  for (const Expr& same : {x + 0, 0 + x, x - 0, x * 1, 1 * x, x / 1, power(x, 1), -(-x),
                           relu(relu(x)), sum(x[{NewAxis{}}], {0})}) {
    EXPECT_FIRES("drop_identity", {same});
  }
  arguments[0].mutable_values<float>()[3] = INFINITY;
  arguments[0].mutable_values<float>()[9] = NAN;
  for (const Expr& other : {x * 0, subtract(x, x), divide(x, x), 0 - x, 1 / x, power(1, x),
                            abs(relu(-x)), x * parameter(floats({1}, {}))}) {
    EXPECT_SPARES("drop_identity", {other});
  }
  EXPECT_SPARES("drop_identity", {x + 0}, {.math = Math::strict});
}

TEST_F(Rewrites, Algebra) {
  EXPECT_FIRES("drop_annotation", {stop_gradient(x)});
  EXPECT_SPARES("drop_annotation", {x.astype(DType::float16).astype(DType::float32)});
  EXPECT_EQ(count("small_power", {power(x, 2), power(x, 3), power(x, -1)}), 3);
  EXPECT_SPARES("small_power", {power(x, 0.5), power(2, x), power(x.astype(DType::int32), -1)});
  const Expr none = m[{Range{}, Range{0, 0}}];
  EXPECT_FIRES("empty_product", {matmul(none, none.transpose())});
  EXPECT_SPARES("empty_product", {matmul(m, zeros({4, 4}))});
  const Expr row = broadcast_to(m[{0}], {4, 4});
  EXPECT_FIRES("compute_before_broadcast", {exp(row) * 2});
  EXPECT_SPARES("compute_before_broadcast", {row * m[{Range{}, Range{0, 1}}]});
}

TEST_F(Rewrites, TheGradientOfAPooledRelu) {
  const auto gradient = [&](const Expr& in) {
    return grad(sum(exp(max_pool(in, 3, {.stride = 2, .padding = 1}))), {x});
  };
  EXPECT_FIRES("mask_before_unpooling", gradient(relu(x - 1)));
  EXPECT_SPARES("mask_before_unpooling", gradient(where(less_equal(flip(x), 0), 0, x)));
  EXPECT_SPARES("mask_before_unpooling", gradient(-relu(x)));
}

TEST_F(Rewrites, StableForms) {
  EXPECT_FIRES("log_of_softmax", {log(softmax(x, 1))});
  EXPECT_SPARES("log_of_softmax", {log(softmax(x) + 2), log(log_softmax(x))});
  EXPECT_EQ(count("log_of_sigmoid", {log(sigmoid(x)), log(1 - sigmoid(x))}), 2);
  EXPECT_SPARES("log_of_sigmoid", {log(2 - sigmoid(x)), log(sigmoid(x) - 1)});
  EXPECT_EQ(count("log_of_one_plus", {log(1 + abs(x)), log(exp(x) + 1)}), 2);
  EXPECT_SPARES("log_of_one_plus", {log(2 + abs(x)), log(1 - abs(x))});

  const Expr z = input("z", {3});
  const Function f =
      function({z}, {log(softmax(z)), log(sigmoid(z)), log(1 + exp(z)), log(1 + z[{2}])});
  const Tensor extreme = floats({1000, -1000, 1e-20F}, {3});
  const std::vector<Tensor> results = f({extreme});
  EXPECT_THAT(to_doubles(results[0]), ElementsAre(0, -2000, -1000));
  EXPECT_EQ(to_doubles(results[1])[1], -1000);
  EXPECT_EQ(to_doubles(results[2])[0], 1000);
  EXPECT_EQ(results[3].values<float>()[0], 1e-20F);
  EXPECT_TRUE(f.verify({extreme}).ok) << to_string(f.verify({extreme}));
}

TEST_F(Rewrites, Moves) {
  EXPECT_FIRES("drop_idle_move", {pad(x[{Range{}}], {{0, 0}})});
  EXPECT_SPARES("drop_idle_move", {flip(x)});
  EXPECT_FIRES("merge_reshapes", {x.reshape({8, 30}).reshape({-1})});
  EXPECT_SPARES("merge_reshapes", {x.reshape({8, 30}).transpose().reshape({-1}),
                                   broadcast_to(m.reshape({1, 4, 4}), {2, 4, 4}).reshape({4, 8})});
  EXPECT_FIRES("merge_transposes", {x.transpose({1, 2, 3, 0}).transpose({0, 2, 1, 3})});
  EXPECT_SPARES("merge_transposes", {flip(m.transpose(), Axes{0}).transpose()});
  const Expr tall = broadcast_to(m.reshape({1, 1, 16}), {1, 3, 16});
  EXPECT_FIRES("merge_broadcasts", {broadcast_to(tall, {2, 3, 16})});
  EXPECT_SPARES("merge_broadcasts", {broadcast_to(tall.reshape({1, 16, 3}), {2, 16, 3})});
  EXPECT_FIRES("transpose_to_reshape", {m.reshape({4, 1, 4}).transpose({1, 0, 2})});
  EXPECT_SPARES("transpose_to_reshape", {m.reshape({4, 1, 4}).transpose()});
  EXPECT_FIRES("transpose_before_broadcast", {tall.transpose()});
  EXPECT_SPARES("transpose_before_broadcast", {tall.reshape({6, 8}).transpose()});
  EXPECT_FIRES("transpose_into_matmul", {matmul(m.transpose(), m.transpose())});
  EXPECT_THAT(ops({matmul(x.reshape({60, 4}), m).transpose()}), ElementsAre("matmul"));
  const Expr cube = m.reshape({2, 2, 2, 2});
  EXPECT_SPARES("transpose_into_matmul", {matmul(cube.transpose({1, 0, 3, 2}), cube)});
}

TEST_F(Rewrites, BatchedProducts) {
  const Expr columns = x.reshape({12, 4, 5});
  EXPECT_THAT(ops({matmul(m, columns)}), ElementsAre("matmul"));
  EXPECT_EQ(
      count("broadcast_into_matmul", {matmul(x.reshape({6, 1, 10, 4}), w.reshape({1, 4, 4, 9}))}),
      2);
  EXPECT_FIRES("broadcast_into_matmul",
               {matmul(broadcast_to(m, {3, 4, 4}), broadcast_to(m, {3, 4, 4}))});
  EXPECT_FIRES("broadcast_into_matmul",
               {matmul(m.astype(DType::int32), columns.astype(DType::int32))});
  EXPECT_SPARES("broadcast_into_matmul", {matmul(broadcast_to(m[{0}], {12, 4, 4}), columns)});
}

TEST_F(Rewrites, SeveralResultsOfOneKernel) {
  const ProbMaxPool pooled = prob_max_pool(x, {2, 5});
  EXPECT_THAT(ops({pooled.p, pooled.h}), ElementsAre("prob_max_pool"));
  EXPECT_SPARES("part_of_padding", {pooled.p + 1});
  const Outputs gradient = grad(sum(square(pooled.p)) + sum(square(pooled.h)), {x});
  EXPECT_FIRES("part_of_padding", gradient);
  EXPECT_THAT(ops(gradient), ::testing::Not(::testing::Contains("pad")));
}

TEST_F(Rewrites, BatchNorm) {
  const Expr v = c.reshape({4});
  const auto norm = [&](const Expr& in) { return batch_norm(in, v, v * 2, -v, exp(v)); };
  EXPECT_THAT(ops({relu(norm(conv(x, w, v)))}), ElementsAre("conv"));
  const Expr grouped = parameter(random_tensor(rng, {4, 2, 3, 3}));
  EXPECT_THAT(ops({norm(conv_transpose(x, grouped, v, 0, {.stride = 2, .groups = 2}))}),
              ElementsAre("conv_input_grad"));
  EXPECT_FIRES("expand_batch_norm", {batch_norm(x)});
  EXPECT_SPARES("fold_batch_norm", {batch_norm(y, v, v)});
  EXPECT_FIRES("fold_batch_norm", {y / c});
  EXPECT_SPARES("fold_batch_norm", {norm(relu(y))});
  EXPECT_SPARES("fold_batch_norm", {norm(y), y});
  EXPECT_SPARES("fold_batch_norm", {c - y});
  EXPECT_SPARES("fold_batch_norm", {y * parameter(random_tensor(rng, {5}))});
  EXPECT_SPARES("fold_batch_norm", {y * m[{0}].reshape({4, 1, 1})});
  EXPECT_SPARES("fold_batch_norm", {y * c}, {.updates = {{w, w + 1}}});
  EXPECT_SPARES("fold_batch_norm", {norm(y)}, {.math = Math::strict});
}

TEST_F(Rewrites, DenseLayersOnChannelsLast) {
  const Expr v = c.reshape({4});
  const Expr dense = parameter(random_tensor(rng, {4, 4}));
  const Expr rows = layer_norm(y.transpose({0, 2, 3, 1}), v, -v);
  for (const Expr& weights : {dense, dense.transpose()}) {
    const Expr block = (matmul(rows, weights) + v).transpose({0, 3, 1, 2}) * exp(c) + y;
    EXPECT_THAT(ops({conv(relu(block), w)}), ElementsAre("conv", "layer_norm", "matmul", "conv"));
  }
  EXPECT_FIRES("fold_column_scale", {matmul(m, dense) * v});
  EXPECT_SPARES("fold_column_scale", {matmul(m, dense) * c.reshape({4, 1})});
  EXPECT_SPARES("fold_column_scale", {matmul(dense, m) * v});
  EXPECT_SPARES("fold_column_scale", {(matmul(m, dense) / v) * v});
  const Expr product = matmul(m, dense);
  EXPECT_SPARES("fold_column_scale", {product * v, product});
  EXPECT_SPARES("fold_column_scale", {matmul(m, dense) * v}, {.math = Math::strict});
  EXPECT_SPARES("fuse_bias", {matmul(m, dense).reshape({8, 2}) + v[{Range{0, 2}}]});
}

TEST_F(Rewrites, MergeScales) {
  EXPECT_FIRES("merge_scales", {c * (x / 6)});
  for (const Expr& other : {x / 1e-30 * c, x / 6 * x, 6 / x * c})
    EXPECT_SPARES("merge_scales", {other});
  EXPECT_SPARES("merge_scales", {x / 6 * c}, {.math = Math::strict});
}

TEST_F(Rewrites, PointwiseConvolutionsGoWhereThereAreFewerPixels) {
  const auto layer = [&](const Expr& in, std::int64_t filters, std::int64_t taps = 1) {
    return conv(in, parameter(random_tensor(rng, {filters, in.shape(1).value(), taps, taps})));
  };
  const Expr wide = tanh(layer(y, 48));
  const auto resized = [&](const Expr& in, double scale) {
    return resize(in, {.scale = {scale}, .mode = Interpolation::linear});
  };
  EXPECT_EQ(count("conv_before_enlarging", {layer(resized(wide, 2), 8)}), 2);
  EXPECT_SPARES("conv_before_enlarging", {layer(resized(wide, 2), 8, 3)});
  EXPECT_SPARES("conv_before_enlarging", {layer(resized(wide, 0.5), 8)});
  EXPECT_SPARES("conv_before_enlarging", {layer(resized(wide, 2), 8)}, {.math = Math::strict});
  const Expr skip = tanh(resized(y, 2));
  EXPECT_FIRES("conv_of_each_part", {layer(concat({skip, resized(wide, 2), -skip}, 1), 8)});
  EXPECT_SPARES("conv_of_each_part", {layer(concat({wide, y}, 1), 8)});
  EXPECT_FIRES("pool_before_conv", {avg_pool(layer(wide, 8), 3, {.stride = 2, .padding = 1})});
  EXPECT_SPARES("pool_before_conv", {max_pool(layer(wide, 8), 2)});
  EXPECT_SPARES("pool_before_conv", {avg_pool(layer(wide, 8, 3), 2)});
  EXPECT_FIRES("transpose_before_enlarging", {resized(y, 2)});
}

TEST_F(Rewrites, TokensAndShufflesKeepTheLayout) {
  const Expr tokens = swapaxes(y.reshape({2, 4, 30}), 1, 2);
  const Expr image = swapaxes(matmul(tokens, m), 1, 2).reshape(y.shape());
  EXPECT_THAT(ops({conv(image, w)}), ElementsAre("conv", "matmul", "conv"));
  const Expr shuffled = swapaxes(tanh(y).reshape({2, 2, 2, 6, 5}), 1, 2).reshape(y.shape());
  EXPECT_THAT(ops({conv(shuffled, w)}), ElementsAre("conv", "transpose", "conv"));
}

TEST_F(Rewrites, SplitsAndDenseBlocksCopyNothing) {
  const auto layer = [&](const Expr& in) {
    return conv(in, parameter(random_tensor(rng, {2, in.shape(1).value(), 3, 3})), {.padding = 1});
  };
  const Outputs halves = split(silu(y), 2, 1);
  const Outputs block = {layer(concat({halves[0], halves[1], halves[1] + layer(halves[1])}, 1))};
  EXPECT_FIRES("join_slices", block);
  EXPECT_THAT(ops(block), ElementsAre("conv", "conv", "conv"));
  EXPECT_SPARES("join_slices", {concat({halves[1], halves[0]}, 1), concat(halves, 2)});

  Outputs features = {y};
  for (int i = 0; i < 4; ++i) features.push_back(layer(relu(concat(features, 1) - 1)));
  EXPECT_EQ(count("nest_concats", {features.back()}), 2);
  EXPECT_THAT(ops({features.back()}), Not(::testing::Contains("concat")));
  EXPECT_SPARES("nest_concats", {concat({y, x}, 0), concat({y, x, x}, 1)});
}

TEST_F(Rewrites, ConcatWithoutCopies) {
  using ::testing::Contains;
  const Expr wide = parameter(random_tensor(rng, {3, 8, 3, 3}));
  const Expr skip = relu(y);
  const Expr up =
      conv_transpose(max_pool(skip, {2, 1}), w, {}, {1, 0}, {.stride = {2, 1}, .padding = 1});
  EXPECT_THAT(ops({conv(concat({skip, up}, 1), wide)}),
              ElementsAre("conv", "max_pool", "conv_input_grad", "conv"));
  EXPECT_THAT(ops({concat({exp(m), matmul(m, m)}, 0)}), ElementsAre("elementwise", "matmul"));
  for (const Expr& part :
       {tanh(up), up + skip, tanh(skip),
        resize(max_pool(skip, {2, 1}), {.size = {skip.shape(2), skip.shape(3)}})})
    EXPECT_THAT(ops({conv(concat({skip, part}, 1), wide)}), Not(Contains("concat")));
  // Each of these has a part that must be copied, beside one that need not be.
  EXPECT_THAT(ops({conv(concat({skip, up}, 1), wide), sum(skip)}), Contains("concat"));
  EXPECT_THAT(ops({conv(concat({skip, skip}, 1), wide)}), Contains("concat"));
  EXPECT_THAT(ops({conv(concat({skip, up}, 1), wide), conv(concat({up, skip}, 1), wide)}),
              Contains("concat"));
  EXPECT_THAT(ops({concat({exp(m), m}, 0), concat({exp(m), -m}, 0), -m}), Contains("concat"));
}

TEST_F(Rewrites, PaddingAndSlices) {
  const std::vector<std::pair<Size, Size>> border = {{0, 0}, {0, 0}, {1, 2}, {3, 0}};
  EXPECT_FIRES("fold_padding", {conv(pad(x, border), w, {.stride = 2, .padding = 1})});
  EXPECT_SPARES("fold_padding",
                {conv(pad(x, border, {.constant_values = 1}), w), max_pool(pad(x, border), 2)});
  EXPECT_SPARES("fold_padding", {conv(pad(x, {{1, 0}, {0, 0}, {1, 1}, {1, 1}}), w)});
  const std::vector<Index> crop = {Ellipsis{}, Range{1, 3}, Range{2, {}}};
  EXPECT_FIRES("fold_slice", {y[crop]});
  EXPECT_FIRES("fold_slice", {conv(x, w, {.stride = 2, .padding = 3})[crop]});
  EXPECT_FIRES("fold_slice", {conv_transpose(x, w, {}, 1, {.stride = 2})[crop]});
  EXPECT_SPARES("fold_slice", {y[crop], y});
  EXPECT_SPARES("fold_slice", {y[{Ellipsis{}, Range{{}, {}, 2}}]});
  EXPECT_SPARES("fold_slice", {y[{Range{}, Range{1, 3}}]});
  EXPECT_SPARES("fold_slice", {y.reshape({2, 4, 5, 6})[crop]});
}

TEST_F(Rewrites, Constants) {
  EXPECT_THAT(ops({matmul(m, exp(matmul(c.reshape({4, 1}), c.reshape({1, 4}))))}),
              ElementsAre("matmul"));
  EXPECT_FIRES("fold_constants", {x * exp(c)});
  EXPECT_SPARES("fold_constants", {x * exp(c)}, {.updates = {{c, -c}}});
  EXPECT_SPARES("fold_constants", {x * exp(m[{0, 0}])});
  const Function noisy = function({x, m}, {x + Random(1).uniform({5})});
  EXPECT_NE(to_doubles(noisy(arguments)[0]), to_doubles(noisy(arguments)[0]));
}

TEST_F(Rewrites, Epilogues) {
  EXPECT_FIRES("fuse_bias", {y + c});
  EXPECT_SPARES("fuse_bias", {relu(y) + c});
  EXPECT_SPARES("fuse_bias", {y + parameter(random_tensor(rng, {5}))});
  EXPECT_FIRES("fuse_residual", {y + x});
  EXPECT_SPARES("fuse_residual", {relu(y) + x});
  EXPECT_SPARES("fuse_residual", {y + x, y});
  EXPECT_EQ(count("fuse_clamp", {clip(y, 2, -1)}), 2);
  EXPECT_SPARES("fuse_clamp", {maximum(y, NAN)});
  EXPECT_SPARES("fuse_clamp", {maximum(y, c)});
  EXPECT_SPARES("fuse_clamp", {relu(y), y});
  EXPECT_FIRES("fuse_elementwise", {exp(x) * x});
  const Expr e = exp(x);
  EXPECT_SPARES("fuse_elementwise", {e * x, e});
  const Expr shifted = x - c;
  EXPECT_FIRES("recompute", {exp(shifted), tanh(shifted)});
  EXPECT_SPARES("recompute", {exp(shifted), max(shifted), exp(e * x), tanh(e * x)});
  EXPECT_THAT(ops({sum(square(shifted), {.axis = {0, 2, 3}}), sum(less(e, x)), prod(tanh(x), {3})}),
              ElementsAre("sum", "sum", "prod"));
  EXPECT_FIRES("fuse_reduction", {min(e, {1})});
  EXPECT_SPARES("fuse_reduction", {min(e, {1}), e});
}

TEST_F(Rewrites, Layout) {
  EXPECT_THAT(ops({relu(y + c + x)}), ElementsAre("conv"));
  const Expr block = relu(conv(max_pool(relu(y), 2), w, {.padding = 1}));
  const Expr wide =
      concat({block, sigmoid(block) * mean(block, {.axis = {2, 3}, .keepdims = true})}, 1);
  const Expr head = conv(pad(wide, {{0, 0}, {0, 0}, {1, 1}, {1, 1}}, {.mode = PadMode::edge}),
                         tile(w, {1, 2, 1, 1}));
  EXPECT_THAT(ops({head}), ::testing::Not(::testing::Contains("transpose")));
  EXPECT_THAT(ops(grad(sum(square(head)), {x, w})),
              ::testing::Not(::testing::Contains("transpose")));
  EXPECT_SPARES("channels_last", {softmax(x)});
  EXPECT_FIRES("read_channels_first", {y});
  EXPECT_SPARES("read_channels_first", {conv(swapaxes(x, 2, 3), w)});
  EXPECT_FIRES("write_channels_first", {y});
  EXPECT_SPARES("write_channels_first", {swapaxes(y, 2, 3)});
}

}  // namespace
}  // namespace faltung::test
