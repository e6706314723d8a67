// A few inputs and weights, and ways to see what the passes make of a graph on them.
#pragma once

#include "support/testing.h"

namespace faltung::test {

using Outputs = std::vector<Expr>;
using ::testing::ElementsAre;
using ::testing::Not;

class Rewrites : public ::testing::Test {
 protected:
  Rng rng{1};
  Expr x = input("x", {2, 4, 6, 5});
  Expr m = input("m", {4, 4});
  std::vector<Tensor> arguments = {random_tensor(rng, {2, 4, 6, 5}), random_tensor(rng, {4, 4})};
  Parameter w = parameter(random_tensor(rng, {4, 4, 3, 3}));
  Parameter c = parameter(random_tensor(rng, {4, 1, 1}));
  Expr y = conv(x, w, {.padding = 1});

  /// How often the rewrite fires, having checked that the result is right.
  int count(const std::string& rewrite, const Outputs& outputs,
            const FunctionOptions& options = {}) {
    const Function f = function({x, m}, outputs, options);
    const Verification report = f.verify(arguments);
    EXPECT_TRUE(report.ok) << to_string(report);
    if (options.updates.empty()) {
      EXPECT_TRUE(matches_reference({x, m}, outputs, arguments, 2e-5, options));
    }
    return f.rewrites(arguments)[rewrite];
  }

  std::vector<std::string> ops(const Outputs& outputs) {
    count("", outputs);
    std::vector<std::string> result;
    for (const Step& step : function({x, m}, outputs).steps(arguments)) result.push_back(step.op);
    return result;
  }
};

#define EXPECT_FIRES(rewrite, ...) EXPECT_GT(count(rewrite, __VA_ARGS__), 0)
#define EXPECT_SPARES(rewrite, ...) EXPECT_EQ(count(rewrite, __VA_ARGS__), 0)

}  // namespace faltung::test
