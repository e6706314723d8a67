// The fusions that only a device that compiles its regions gets.
#include "support/testing.h"

namespace faltung::test {
namespace {

using Exprs = std::vector<Expr>;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class JoinRegions : public ::testing::Test {
 protected:
  Expr random(const Extents& shape) {
    arguments.push_back(random_tensor(rng, shape));
    return inputs.emplace_back(input("x", to_shape(shape)));
  }

  /// The steps on a GPU, once they are known to be right.
  std::vector<Step> steps(const Exprs& outputs) {
    const FunctionOptions options{.device = gpu_under_test()};
    const Function f = function(inputs, outputs, options);
    const Verification report = f.verify(arguments);
    EXPECT_TRUE(report.ok) << to_string(report);
    EXPECT_TRUE(matches_reference(inputs, outputs, arguments, 2e-5, options));
    return f.steps(arguments);
  }

  std::vector<std::string> ops(const Exprs& outputs) {
    std::vector<std::string> names;
    for (const Step& step : steps(outputs)) names.push_back(step.op);
    return names;
  }

  Rng rng{1};
  Exprs inputs;
  std::vector<Tensor> arguments;
};

TEST_F(JoinRegions, SumsOverTheSameAxesShareAPass) {
  const Expr x = random({50, 7});
  EXPECT_THAT(ops({sum(x, {0}), sum(square(x), {0})}), ElementsAre("sum"));
  EXPECT_THAT(ops({sum(x, {0}), sum(x, {1}), max(x, {0})}), ElementsAre("sum", "sum", "max"));
}

TEST_F(JoinRegions, NothingJoinsWhatItHasToWaitFor) {
  const Expr x = random({6, 6});
  const Expr y = tanh(x);
  EXPECT_THAT(ops({y, y * x}), ElementsAre("elementwise"));
  EXPECT_THAT(ops({y, y * y.transpose()}), ElementsAre("elementwise", "elementwise"));
  EXPECT_THAT(ops({y, y * matmul(y, x)}), ElementsAre("elementwise", "matmul", "elementwise"));
}

TEST_F(JoinRegions, ALongChainIsCutIntoPiecesInOrder) {
  Exprs chain = {random({5}), random({5})};
  while (chain.size() < 32) chain.push_back(tanh(chain.back() - chain[chain.size() / 2]));
  EXPECT_EQ(steps({chain.begin() + 2, chain.end()}).size(), 3);
}

TEST_F(JoinRegions, LargeValuesShareABufferOnlyIfAllAreOutputs) {
  const Expr x = random({300, 300});
  const Expr velocity = 0.9 * x + random({300, 300});
  EXPECT_THAT(ops({velocity, x - velocity}), ElementsAre("elementwise"));
  EXPECT_THAT(ops({matmul(velocity, x), x - velocity}),
              ElementsAre("elementwise", "matmul", "elementwise"));
}

TEST_F(JoinRegions, TheGradientOfANormsReluIsNeverStored) {
  const Expr x = random({1500, 45});
  const Expr scale = random({45});
  const Expr y = relu(batch_norm(x, scale, random({45}), {}, {}));
  const std::vector<Step> all = steps(vjp({y}, {x, scale}, {random({1500, 45})}));
  const auto is_large = [](const Step& step) { return step.shape == Extents{1500, 45}; };
  EXPECT_EQ(std::ranges::count_if(all, is_large), 1);
}

TEST_F(JoinRegions, AValueWithManyOperandsIsStoredForItsReaders) {
  const Expr y = random({300, 300}) * random({300, 300}) + random({300, 300});
  EXPECT_THAT(ops({sum(y, {0}), sum(y, {1}), max(y, {0})}),
              ElementsAre("elementwise", "sum", "sum", "max"));
}

TEST_F(JoinRegions, ABiasGoesToTheRegionThatFollowsIt) {
  const Expr y = matmul(random({16, 16}), random({16, 16})) + random({16});
  EXPECT_THAT(steps({relu(y)}).at(0).detail, HasSubstr("bias, relu"));
  const std::vector<Step> gated = steps({y * sigmoid(y)});
  EXPECT_EQ(gated.at(0).detail, "");
  EXPECT_EQ(gated.at(1).detail, "add, sigmoid, multiply");
}

}  // namespace
}  // namespace faltung::test
