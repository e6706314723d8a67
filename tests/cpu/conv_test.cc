#include <cmath>
#include <set>

#include "cpu/simd/kernels.h"
#include "support/targets.h"

namespace faltung::test {
namespace {

constexpr double kStrictError = 3e-6;
constexpr double kDefaultError = 2e-5;
constexpr double kFastError = 1e-2;

class CpuConv : public EachTarget {};
INSTANTIATE_FOR_EACH_TARGET(CpuConv);

struct Problem {
  Extents x, w;
  ConvOptions options;
  DType dtype = DType::float32;
};

/// An input that a kernel reads in the users' layout, or channels-last as inside a network.
struct Operands {
  std::vector<Expr> inputs;
  std::vector<Tensor> arguments;
  bool channels_last;

  Expr add(Rng& rng, Extents shape, DType dtype, bool activation = true) {
    const bool moved = activation && channels_last;
    if (moved) std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
    inputs.push_back(input("", to_shape(shape), dtype));
    arguments.push_back(random_tensor(rng, shape, dtype));
    return moved ? moveaxis(inputs.back(), -1, 1) : inputs.back();
  }
  Expr result(const Expr& y) const { return channels_last ? moveaxis(y, 1, -1) : y; }
};

Shape spatial(const Extents& shape) { return {shape.begin() + 2, shape.end()}; }

/// Checks the passes with a random layout, epilogue, and kind of weights.
void check(Rng& rng, const Problem& p) {
  const auto coin = [&] { return random_int(rng, 0, 1) == 1; };
  const Algorithm algorithm = p.options.algorithm;
  Operands in{{}, {}, coin()};
  const Expr x = in.add(rng, p.x, p.dtype);
  const Expr w =
      coin() ? parameter(random_tensor(rng, p.w, p.dtype)) : in.add(rng, p.w, p.dtype, false);
  Expr y = conv(x, w, coin() ? in.add(rng, {p.w[0]}, p.dtype, false) : Expr(), p.options);
  const Expr dy = in.add(rng, to_extents(y.shape()), p.dtype);
  if (coin()) y = y + dy;
  if (coin()) y = coin() ? relu(y) : clip(y, -1, 2);
  std::vector<Expr> outputs = {in.result(y),
                               in.result(conv_input_grad(dy, w, spatial(p.x), p.options))};
  outputs.push_back(conv_weight_grad(x, dy, spatial(p.w), p.options));

  const bool plain = algorithm == Algorithm::direct || algorithm == Algorithm::gemm;
  double error = algorithm == Algorithm::winograd_fp16 ? kFastError : kDefaultError;
  if (plain) error = kStrictError;
  if (p.dtype == DType::float64) error = 1e-14;
  ASSERT_TRUE(matches_reference(in.inputs, outputs, in.arguments, error)) << format_graph(outputs);
  if (algorithm == Algorithm::automatic) return;
  for (const Step& step : function(in.inputs, outputs).steps(in.arguments)) {
    ASSERT_TRUE(!step.op.starts_with("conv") || step.algorithm == to_string(algorithm));
  }
}

void make_depthwise(Problem& p, std::int64_t channels) {
  p.x[1] = p.w[0] = p.options.groups = channels;
  p.w[1] = 1;
}

Problem random_problem(Rng& rng, int rank, std::int64_t most_channels, bool three_by_three,
                       std::int64_t most_taps = 5) {
  const std::int64_t groups = random_int(rng, 1, 3);
  Problem p{
      {random_int(rng, 1, 2), groups * random_int(rng, 1, most_channels)}, {}, {.groups = groups}};
  p.w = {groups * random_int(rng, 1, most_channels), p.x[1] / groups};
  Extents stride;
  Extents dilation;
  Padding::Pairs pads;
  for (int axis = 0; axis < rank; ++axis) {
    p.w.push_back(three_by_three && axis >= rank - 2
                      ? 3
                      : random_int(rng, 1, most_taps - (rank == 3 ? 2 : 0)));
    stride.push_back(three_by_three ? 1 : random_int(rng, 1, 4));
    dilation.push_back(random_int(rng, 0, 2) == 0 ? random_int(rng, 2, 3) : 1);
    pads.emplace_back(random_int(rng, 0, 4), random_int(rng, 0, 4));
    p.x.push_back((p.w.back() - 1) * dilation.back() + random_int(rng, 1, 60 / (rank * rank)));
  }
  p.options = {stride, Padding::pairs(pads), dilation, groups, random_int(rng, 0, 1) == 1};
  return p;
}

TEST_P(CpuConv, UsesTheTargetUnderTest) {
  EXPECT_EQ(simd::target_name(), hwy::TargetName(GetParam()));
}

TEST_P(CpuConv, DirectAndGemmServeEveryProblem) {
  Rng rng(1);
  for (int i = 0; i < 240; ++i) {
    Problem p = random_problem(rng, 1 + i % 3, i % 5 == 0 ? 24 : 8, false);
    p.options.algorithm = i % 2 == 0 ? Algorithm::direct : Algorithm::gemm;
    if (i % 7 == 0) p.dtype = DType::float64;
    ASSERT_NO_FATAL_FAILURE(check(rng, p)) << "problem " << i;
  }
}

TEST_P(CpuConv, WinogradServesEvery3x3) {
  Rng rng(2);
  for (int i = 0; i < 120; ++i) {
    Problem p = random_problem(rng, std::array{3, 2, 1, 2}[i % 4], i % 3 == 0 ? 24 : 8, true);
    p.options.algorithm = i % 5 < 2 ? Algorithm::winograd_fp16 : Algorithm::winograd;
    if (i % 7 == 0) make_depthwise(p, random_int(rng, 1, 20));
    ASSERT_NO_FATAL_FAILURE(check(rng, p)) << "problem " << i;
  }
}

TEST_P(CpuConv, FftServesEveryKernelOfStride1) {
  Rng rng(10);
  for (int i = 0; i < 90; ++i) {
    const int rank = 1 + i % 3;
    Problem p =
        random_problem(rng, rank, i % 5 == 0 ? 24 : 8, false, rank == 1 ? 70 : 10 / (rank - 1));
    p.options.stride = 1;
    p.options.algorithm = Algorithm::fft;
    if (i % 4 == 0) make_depthwise(p, random_int(rng, 1, 20));
    ASSERT_NO_FATAL_FAILURE(check(rng, p)) << "problem " << i;
  }
}

TEST_P(CpuConv, FewChannelsOnLongRows) {
  Rng rng(11);
  for (int i = 0; i < 60; ++i) {
    Problem p = random_problem(rng, 1 + i % 2, 1 + i % 4, false, 9);
    p.x.back() += 150;
    if (i % 3 == 0) p.x[1] = p.w[1] = p.options.groups = 1;
    p.options.algorithm = Algorithm::direct;
    ASSERT_NO_FATAL_FAILURE(check(rng, p)) << "problem " << i;
  }
}

TEST_P(CpuConv, Depthwise) {
  Rng rng(3);
  for (int i = 0; i < 90; ++i) {
    Problem p = random_problem(rng, 1 + i % 3, 1, i % 4 == 1, i % 3 == 2 ? 5 : 9);
    make_depthwise(p, random_int(rng, 2, 140));
    if (i % 2 == 0) p.options.stride = 1 + i % 4 / 2;
    if (i % 5 > 0) p.options.algorithm = Algorithm::direct;
    ASSERT_NO_FATAL_FAILURE(check(rng, p)) << "problem " << i;
  }
}

TEST_P(CpuConv, WideLayersAndLargeMaps) {
  Rng rng(4);
  const ConvOptions same{.padding = Padding::same()};
  for (Problem p :
       std::vector<Problem>{{{1, 512, 7, 7}, {70, 512, 3, 3}, same},
                            {{2, 37, 14, 13}, {131, 37, 3, 3}, same},
                            {{1, 16, 61, 100}, {17, 16, 3, 3}, same},
                            {{1, 900, 9, 5}, {83, 900, 1, 1}, {}},
                            {{1, 3, 70, 90}, {24, 3, 7, 7}, {.stride = 2, .padding = 3}},
                            {{1, 1, 5000}, {2, 1, 1000}, {}},
                            {{1, 20, 50, 50}, {8, 20, 3, 3}, {.padding = 24, .dilation = 24}}}) {
    for (const Algorithm algorithm : {Algorithm::automatic, Algorithm::direct}) {
      p.options.algorithm = algorithm;
      ASSERT_NO_FATAL_FAILURE(check(rng, p)) << to_string(p.x);
    }
  }
}

TEST_P(CpuConv, Pools) {
  Rng rng(5);
  for (int i = 0; i < 90; ++i) {
    const Problem p = random_problem(rng, 1 + i % 3, 30, false);
    const PerAxis window(Extents(p.w.begin() + 2, p.w.end()));
    const PoolOptions options{p.options.stride, p.options.padding, p.options.dilation, i % 2 == 0};
    Operands in{{}, {}, i % 4 < 2};
    const Expr x = in.add(rng, p.x, i % 5 == 0 ? DType::float64 : DType::float32);
    ASSERT_TRUE(matches_reference(
        in.inputs,
        {in.result(max_pool(x, window, options)), in.result(sum_pool(x, window, options)),
         in.result(avg_pool(x, window, options))},
        in.arguments, 1e-6))
        << "problem " << i;
  }
}

TEST_P(CpuConv, NaNSurvivesInEveryLane) {
  const Expr x = input("x", {1, 19, 2, 2});
  const Expr w = constant(floats(std::vector<float>(19, 1), {19, 1, 1, 1}));
  const Expr mix = constant(floats(std::vector<float>(std::size_t{19} * 19, -1), {19, 19, 1, 1}));
  const std::vector<Expr> outputs = {relu(x), max_pool(x, 2), max(x, {.axis = 1}),
                                     clip(conv(x, w, {.groups = 19}), 0, 6), relu(conv(x, mix))};
  Rng rng(6);
  for (int position = 0; position < 19 * 4; ++position) {
    Tensor values = random_tensor(rng, {1, 19, 2, 2});
    values.mutable_values<float>()[position] = NAN;
    ASSERT_TRUE(matches_reference({x}, outputs, {values}, kStrictError)) << position;
  }
}

TEST(CpuConvMath, EveryWinogradTileIsChosenSomewhereAndStaysWithinTheDefaultError) {
  Rng rng(7);
  std::set<std::string> tiles;
  for (const auto& [channels, side] :
       {std::pair{512, 2}, {512, 7}, {256, 12}, {256, 14}, {128, 16}, {64, 16}, {64, 48}}) {
    const Expr x = input("x", {1, channels, side, side});
    const Expr w = parameter(random_tensor(rng, {channels, channels, 3, 3}));
    const Expr y = conv(x, w, {.padding = 1, .algorithm = Algorithm::winograd});
    const Tensor values = random_tensor(rng, to_extents(x.shape()));
    EXPECT_TRUE(matches_reference({x}, {y}, {values}, kDefaultError));
    tiles.insert(function({x}, {y}).steps({values}).at(0).detail);
  }
  EXPECT_THAT(tiles,
              ::testing::ElementsAre("F(2x2,3x3)", "F(2x4,3x3)", "F(4x4,3x3)", "F(6x6,3x3)"));
}

TEST(CpuConvMath, StrictKeepsInfInsideItsPatch) {
  const Expr x = input("x", {1, 128, 12, 12});
  const Expr y = conv(x, ones({128, 128, 3, 3}), {.padding = 1});
  Tensor values = evaluate(ones(x.shape()));
  values.mutable_values<float>()[5 * 12 + 6] = INFINITY;
  const std::vector<double> result =
      to_doubles(function({x}, {y}, {.math = Math::strict})({values})[0]);
  EXPECT_EQ(std::ranges::count(result, INFINITY), 128 * 9);
  EXPECT_TRUE(matches_reference({x}, {y}, {values}, 0, {.math = Math::strict}));
}

TEST(CpuConvMath, OnlyStrictKeepsSubnormals) {
  const Expr x = input("x", {1, 1, 1});
  const Expr y = conv(x, ones({1, 1, 1}));
  const Tensor tiny = floats({1e-40F}, {1, 1, 1});
  EXPECT_EQ(function({x}, {y}, {.math = Math::strict})({tiny})[0].values<float>()[0], 1e-40F);
  EXPECT_EQ(function({x}, {y})({tiny})[0].values<float>()[0], 0);
  const volatile float after = 1e-40F;
  EXPECT_GT(after * 2, 0) << "the caller's floating-point mode was not restored";
}

TEST(CpuConvMath, AnAlgorithmThatCannotServeIsRefused) {
  const Expr y =
      conv(ones({1, 2, 9, 9}), ones({2, 2, 3, 3}), {.stride = 2, .algorithm = Algorithm::winograd});
  EXPECT_ERROR(
      Error, evaluate(y, "cpu"),
      "winograd serves 3x3 kernels with stride 1 (and 1-D ones of 3), not [3,3] with stride [2,2]");
  const Expr z = conv(ones({1, 2, 9}), ones({2, 2, 4}), {.stride = 3, .algorithm = Algorithm::fft});
  EXPECT_ERROR(Error, evaluate(z, "cpu"),
               "fft serves kernels with stride 1, not [4] with stride [3]");
}

TEST(CpuConvMath, AnyThreadCountGivesTheSameBits) {
  Rng rng(8);
  const Expr x = input("x", {3, 24, 30, 29});
  const Expr w = parameter(random_tensor(rng, {40, 24, 3, 3}));
  const Expr y = conv(x, w, {.padding = 1});
  const Expr z = conv(x, w, {.stride = 2});
  const std::vector<Expr> outputs = {y,
                                     z,
                                     conv_weight_grad(x, y, {3, 3}, {.padding = 1}),
                                     conv_input_grad(z, w, {30, 29}, {.stride = 2}),
                                     sum(y),
                                     sum(y, {.axis = {0, 2, 3}}),
                                     matmul(y.reshape({120, -1}), x.reshape({72, -1}).transpose())};
  const Tensor values = random_tensor(rng, {3, 24, 30, 29});
  const std::vector<Tensor> alone = function({x}, outputs, {.threads = 1})({values});
  for (const int threads : {2, 5}) {
    const std::vector<Tensor> shared = function({x}, outputs, {.threads = threads})({values});
    for (std::size_t i = 0; i < outputs.size(); ++i)
      EXPECT_TRUE(close(shared[i], alone[i], 0)) << i;
  }
}

TEST(CpuConvMath, AWideDilationNeedsNoWideScratch) {
  Rng rng(9);
  for (const Algorithm algorithm :
       {Algorithm::automatic, Algorithm::direct, Algorithm::winograd, Algorithm::fft}) {
    for (const std::int64_t d : {50, 300000000}) {
      const ConvOptions options{.padding = Padding::pairs({{d, d}, {d - 1, d + 2}}),
                                .dilation = d,
                                .algorithm = algorithm};
      ASSERT_NO_FATAL_FAILURE(check(rng, {{1, 16, 9, 130}, {8, 16, 3, 3}, options}));
      const Expr y = conv(ones({1, 16, 9, 130}), ones({8, 16, 3, 3}), options);
      EXPECT_LT(function({}, {y}, {.threads = 2}).memory({}).arena, 4 << 20);
    }
  }
}

TEST(CpuConvMath, ADilatedLargeKernelNeedsLittleScratch) {
  const Expr x = input("x", {1, 4, 600, 600});
  const Expr y = conv(x, ones({4, 4, 15, 15}), {.padding = Padding::same(), .dilation = 16});
  const Tensor untouched = Tensor::empty(DType::float32, {1, 4, 600, 600});
  EXPECT_LT(function({x}, {y}, {.threads = 1}).memory({untouched}).arena, 48 << 20);
}

TEST(CpuConvMath, ScratchDoesNotGrowWithTheImage) {
  for (const Algorithm algorithm :
       {Algorithm::direct, Algorithm::gemm, Algorithm::winograd, Algorithm::fft}) {
    const Expr x = input("x", {1, 16, 1500, 1500});
    const Expr w = parameter(Tensor::zeros(DType::float32, {16, 16, 3, 3}));
    const ConvOptions options{.padding = 1, .algorithm = algorithm};
    std::vector<Expr> outputs = {conv(x, w, options), conv_input_grad(x, w, {1500, 1500}, options)};
    outputs.push_back(conv_weight_grad(x, x, {3, 3}, options));
    const Tensor untouched = Tensor::empty(DType::float32, to_extents(x.shape()));
    EXPECT_LT(function({x}, outputs, {.threads = 2}).memory({untouched}).arena,
              untouched.bytes() / 8);
  }
}

}  // namespace
}  // namespace faltung::test
