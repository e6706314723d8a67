// Elementwise programs inside a product's step, and regions with several results.
#include "support/testing.h"

namespace faltung::test {
namespace {

/// Checks the values, the number of steps, and that the threads change no bit.
void check(Rng& rng, const std::vector<Expr>& inputs, const std::vector<Expr>& outputs,
           std::size_t steps) {
  std::vector<Tensor> values;
  values.reserve(inputs.size());
  for (const Expr& x : inputs)
    values.push_back(random_tensor(rng, to_extents(x.shape()), x.dtype()));
  ASSERT_TRUE(matches_reference(inputs, outputs, values, 2e-5)) << format_graph(outputs);
  const Function alone = function(inputs, outputs, {.threads = 1});
  EXPECT_EQ(alone.steps(values).size(), steps) << format_graph(outputs);
  EXPECT_TRUE(alone.verify(values).ok);
  for (const int threads : {2, 7}) {
    EXPECT_TRUE(
        close(function(inputs, outputs, {.threads = threads})(values)[0], alone(values)[0], 0));
  }
}

TEST(CpuEpilogues, AConvolutionRunsAnyProgram) {
  Rng rng(1);
  for (int i = 0; i < 24; ++i) {
    const std::int64_t channels = random_int(rng, 2, 40);
    const std::int64_t side = random_int(rng, 5, 14);
    const std::int64_t groups = i % 3 == 0 ? channels : 1;
    const bool transforms = i % 4 == 1;
    const ConvOptions options{.stride = i % 4 == 2 ? 2 : 1,
                              .padding = 1,
                              .groups = groups,
                              .algorithm = transforms ? Algorithm::winograd : Algorithm::automatic};
    const Expr x = input("x", {2, side, side, channels});
    const Expr w = parameter(random_tensor(rng, {channels, channels / groups, 3, 3})) / 9;
    const Expr first = moveaxis(x, -1, 1);
    const Expr y = moveaxis(
        i % 8 < 4 ? conv(first, w, options) : conv_transpose(first, w, {}, 0, options), 1, -1);
    const Expr other = input("other", y.shape());
    const Expr scale = input("scale", {2, 1, 1, channels});
    const Expr z = y + parameter(random_tensor(rng, {channels}));
    check(rng, {x, other, scale}, {other * (z * sigmoid(z)) - scale}, 1);
  }
}

TEST(CpuEpilogues, AMatrixProductRunsAProgramAfterItsResidual) {
  Rng rng(2);
  for (const DType dtype : {DType::float32, DType::float64}) {
    for (const std::int64_t rows : {1, 7, 150}) {
      const Expr x = input("x", {2, rows, 90}, dtype);
      const Expr skip = input("skip", {2, rows, 301}, dtype);
      const Expr y = matmul(x, parameter(random_tensor(rng, {90, 301}, dtype)) / 9) + skip;
      check(rng, {x, skip}, {where(less(skip, 0), erf(y), y * y)}, 1);
    }
  }
}

TEST(CpuEpilogues, AProductThatIsReadOtherwiseKeepsItsOwnStep) {
  Rng rng(3);
  const Expr x = input("x", {9, 9});
  const Expr y = matmul(x, parameter(random_tensor(rng, {9, 9})));
  check(rng, {x}, {tanh(y), y}, 2);
  check(rng, {x}, {tanh(y) * y.transpose({1, 0})}, 2);
  check(rng, {x}, {tanh(y).astype(DType::float64)}, 2);
}

TEST(CpuRegions, ThoseThatShareAnOperandAreOneStep) {
  Rng rng(4);
  for (const std::int64_t size : {5, 70001}) {
    const Expr w = input("w", {size});
    const Expr v = input("v", {size});
    const Expr g = input("g", {size});
    const Expr velocity = 0.9 * v + tanh(g);
    check(rng, {w, v, g}, {w - 0.1 * velocity, velocity, exp(g)}, 1);
    check(rng, {w, v}, {exp(w), exp(v)}, 2);
  }
}

}  // namespace
}  // namespace faltung::test
