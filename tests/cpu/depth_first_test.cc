#include "support/testing.h"

namespace faltung::test {
namespace {

/// One random layer, cheap enough for the reference on maps that overflow any L2 cache.
Expr random_layer(Rng& rng, const Expr& x) {
  const std::int64_t channels = x.shape(1).value();
  const auto weights = [&](Extents shape, std::int64_t taps) {
    shape.resize(x.ndim(), taps);
    return parameter(random_tensor(rng, shape));
  };
  const auto vector = [&] { return parameter(random_tensor(rng, {channels})); };
  Padding::Pairs pads;
  for (int axis = 2; axis < x.ndim(); ++axis)
    pads.emplace_back(random_int(rng, 0, 3), random_int(rng, 0, 3));
  const ConvOptions options{random_int(rng, 0, 3) == 0 ? 2 : 1, Padding::pairs(pads),
                            random_int(rng, 1, 2), channels};
  switch (random_int(rng, 0, 6)) {
    case 0: return relu(conv(x, weights({random_int(rng, 12, 24), channels}, 1)));
    case 1: return conv(x, weights({channels, 1}, random_int(rng, 2, 3)), vector(), options);
    case 2:
      return conv(x, weights({channels, 1}, 3),
                  {.groups = channels, .algorithm = Algorithm::winograd});
    case 3: return max_pool(x, 3, {.stride = options.stride, .padding = 1});
    case 4:
      return conv_transpose(x, weights({channels, 1}, 2), {}, 0,
                            {.stride = 2, .groups = channels})[{Ellipsis{}, Range{0, x.shape(-1)}}];
    case 5: return x * sigmoid(x);
    default:
      return moveaxis(matmul(layer_norm(moveaxis(x, 1, -1), vector()),
                             parameter(random_tensor(rng, {channels, channels}))),
                      -1, 1);
  }
}

TEST(CpuDepthFirst, ChainsGiveTheSameBitsOnAnyStrips) {
  Rng rng(1);
  int fused_into_next = 0;
  for (int i = 0; i < 16; ++i) {
    Extents shape = {1 + i % 3, 3, 300 / (1 + i % 3) + random_int(rng, 0, 9),
                     random_int(rng, 100, 130)};
    if (i % 4 == 3) shape = {shape[0], 3, shape[2] * shape[3]};
    const Expr x = input("x", to_shape(shape));
    Extents filters(shape.size(), 1);
    filters[0] = 19;
    filters[1] = 3;
    Expr y = conv(x, parameter(random_tensor(rng, filters)));
    for (int layer = 0; layer < 3; ++layer) y = random_layer(rng, y);
    const Tensor values = random_tensor(rng, shape);
    ASSERT_TRUE(matches_reference({x}, {y}, {values}, 2e-5, {.threads = 1})) << format_graph({y});

    const Function alone = function({x}, {y}, {.threads = 1});
    for (const Step& step : alone.steps({values}))
      fused_into_next += step.detail.ends_with("in bands with the next step") ? 1 : 0;
    // So many threads have caches enough, and run without bands.
    for (const int threads : {2, 3, 64}) {
      ASSERT_TRUE(
          close(function({x}, {y}, {.threads = threads})({values})[0], alone({values})[0], 0))
          << threads << " threads: " << format_graph({y});
    }
  }
  EXPECT_GE(fused_into_next, 16);
}

TEST(CpuDepthFirst, TheProfileGivesEachLinkItsOwnTime) {
  Rng rng(2);
  const Expr x = input("x", {1, 16, 300, 120});
  const Expr wide = relu(conv(x, parameter(random_tensor(rng, {96, 16, 1, 1}))));
  const Expr filtered =
      conv(wide, parameter(random_tensor(rng, {96, 1, 3, 3})), {.padding = 1, .groups = 96});
  const Expr y = conv(relu(filtered), parameter(random_tensor(rng, {16, 96, 1, 1})));
  const Profile profile =
      function({x}, {y}, {.threads = 1}).profile({random_tensor(rng, {1, 16, 300, 120})});
  int fused_into_next = 0;
  for (const auto& entry : profile.steps) {
    fused_into_next += entry.step.detail.ends_with("in bands with the next step") ? 1 : 0;
    EXPECT_GT(entry.seconds, 0) << entry.step.detail;
  }
  EXPECT_GE(fused_into_next, 1);
}

TEST(CpuDepthFirst, AStridedPlanarLinkStaysInsideItsWindow) {
  Rng rng(3);
  const Expr x = input("x", {1, 400, 18, 256});
  const Expr y = conv(moveaxis(tanh(x), -1, 1), parameter(random_tensor(rng, {1, 256, 17, 3})),
                      {.stride = {16, 1}, .algorithm = Algorithm::direct});
  EXPECT_TRUE(
      matches_reference({x}, {y}, {random_tensor(rng, {1, 400, 18, 256})}, 2e-5, {.threads = 1}));
}

TEST(CpuDepthFirst, AResidualIsOverwrittenOnlyIfNothingElseReadsIt) {
  Rng rng(4);
  const auto layer = [&](const Expr& x) {
    return conv(x, parameter(random_tensor(rng, {16, 16, 3, 3})), {.padding = 1});
  };
  for (const std::int64_t side : {20, 150}) {
    const Expr x = input("x", {1, 16, side, side});
    const Expr first = layer(x);
    const Expr second = layer(relu(layer(first))) + first;
    const Expr third = layer(second) + second;
    const Expr fourth = layer(tanh(layer(third))) + third;
    EXPECT_TRUE(matches_reference({x}, {layer(fourth) + third},
                                  {random_tensor(rng, {1, 16, side, side})}, 2e-5, {.threads = 1}));
  }
}

TEST(CpuDepthFirst, OnlyPrivateResultsStayOutOfMemory) {
  Rng rng(2);
  const Expr x = input("x", {1, 4, 300, 200});
  const Expr wide = relu(conv(x, parameter(random_tensor(rng, {48, 4, 1, 1}))));
  const Expr narrow = conv(wide, parameter(random_tensor(rng, {4, 48, 1, 1})));
  const Tensor values = random_tensor(rng, {1, 4, 300, 200});
  const std::int64_t wide_bytes = 12 * values.bytes();
  const Function chained = function({x}, {narrow + x}, {.threads = 1});
  EXPECT_LT(chained.memory({values}).arena, wide_bytes / 4);
  EXPECT_TRUE(chained.verify({values}).ok);
  const Function shared = function({x}, {narrow, sum(wide)}, {.threads = 1});
  EXPECT_GE(shared.memory({values}).arena, wide_bytes);
  EXPECT_TRUE(shared.verify({values}).ok);
}

}  // namespace
}  // namespace faltung::test
