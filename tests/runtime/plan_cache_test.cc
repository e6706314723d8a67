// Compiling while other threads call, and what is kept afterwards.
#include <atomic>
#include <latch>
#include <thread>

#include "graph/node.h"
#include "runtime/stages.h"
#include "support/testing.h"

namespace faltung::test {
namespace {

Tensor twos(Int count) { return floats(std::vector<float>(count, 2), {count}); }

bool triples(const Function& f, Int count) {
  return to_doubles(f({twos(count)})[0]) == std::vector<double>(count, 6);
}

/// A function whose compilation at one size lasts until it is let go.
class Compiling : public ::testing::TestWithParam<std::string> {
 protected:
  static constexpr Int kSlow = 7;

  Expr tripled(const Expr& x) {
    if (x.shape(0) == kSlow && ++builds == 1) {
      has_begun.count_down();
      may_end.wait();
    }
    return x * 3;
  }
  Function make() {
    const Expr x = input("x", {"n"});
    if (GetParam() == "per_shape")
      return function_per_shape({x}, [this](const Exprs& in) { return Exprs{tripled(in[0])}; });
    const auto build = [this](const Exprs& in) -> StagedBuilder::Result {
      if (GetParam() == "traced") return Exprs{tripled(in[0])};
      return [this, in](const Evaluate& ask) {
        ask(greater(sum(in[0]), 0), in);
        return Exprs{tripled(in[0])};
      };
    };
    return staged_function({x}, {.build = build, .is_pure = true}, {});
  }

  std::atomic<int> builds = 0;
  std::latch has_begun{1}, may_end{1};
  Function f = make();
};

INSTANTIATE_TEST_SUITE_P(A, Compiling, ::testing::Values("per_shape", "traced", "staged"),
                         [](const auto& info) { return info.param; });

// If a call did wait, this would never end.
TEST_P(Compiling, StopsNoCallAtAKnownSize) {
  // A size of 1 gets a traced graph of its own.
  EXPECT_TRUE(triples(f, 1));
  const std::jthread compiler([&] { EXPECT_TRUE(triples(f, kSlow)); });
  has_begun.wait();
  EXPECT_TRUE(triples(f, 1));
  EXPECT_GT(f.memory({twos(1)}).held, 0);
  EXPECT_TRUE(f.state().empty());
  // A user's builder runs on one thread at a time.
  if (GetParam() != "per_shape") {
    EXPECT_TRUE(triples(f, 3));
  }
  may_end.count_down();
}

TEST_P(Compiling, IsSharedByThreadsWhoseWaitCanBeInterrupted) {
  if (GetParam() == "staged") GTEST_SKIP() << "each call in stages builds its own graph";
  {
    std::vector<std::jthread> callers;
    for (int i = 0; i < 4; ++i) callers.emplace_back([&] { EXPECT_TRUE(triples(f, kSlow)); });
    has_begun.wait();
    const InterruptScope always([] { return true; });
    EXPECT_THROW(f({twos(kSlow)}), Interrupted);
    may_end.count_down();
  }
  EXPECT_EQ(builds, 1);
}

TEST(Compilation, CanBeInterruptedAnywhereAndDoneAgain) {
  const Expr x = input("x", {"n"});
  Expr y = x;
  for (int i = 0; i < 300; ++i) y = flip(y * 1) + 0;
  int stops = 0;
  for (;; ++stops) {
    const Function f = function({x}, {y * 3});
    try {
      const InterruptScope scope([left = stops]() mutable { return left-- == 0; });
      f.steps({twos(4)});
      break;
    } catch (const Interrupted&) {
      ASSERT_TRUE(triples(f, 4));
    }
  }
  EXPECT_GT(stops, 5);
}

/// How often it builds in two passes over sizes whose plans each hold a constant.
std::pair<int, Memory> cycle(Int sizes, Int constant_bytes, std::optional<Int> limit) {
  int builds = 0;
  const auto build = [&](const Exprs& in) {
    ++builds;
    return Exprs{in[0] * 3 + constant(Tensor::zeros(DType::float32, {constant_bytes / 4}))[{0}]};
  };
  const Function f = function_per_shape({input("x", {"n"})}, build, {.cache_bytes = limit});
  for (Int i = 0; i < 2 * sizes; ++i) EXPECT_TRUE(triples(f, 1 + i % sizes));
  return {builds, f.memory({twos(sizes)})};
}

TEST(PlanCache, IsBoundedByBytes) {
  constexpr Int kMegabyte = 1 << 20;
  EXPECT_EQ(cycle(100, 4, {}).first, 100);
  EXPECT_EQ(cycle(2, 200 * kMegabyte, {}).first, 2);
  EXPECT_EQ(cycle(2, 4, 0).first, 4);

  const auto [builds, memory] = cycle(12, 20 * kMegabyte, {});
  EXPECT_EQ(builds, 24);
  EXPECT_NEAR(memory.plan, 20 * kMegabyte, kMegabyte);
  EXPECT_NEAR(memory.held, 160 * kMegabyte, 10 * kMegabyte);
  EXPECT_EQ(cycle(12, 20 * kMegabyte, 300 * kMegabyte).first, 12);
  EXPECT_ERROR(Error, cycle(1, 4, -1), "cache_bytes is -1");
}

TEST(PlanCache, LetsGoOfStagesThatACallWouldRepeat) {
  const auto build = [](const Exprs& in) -> StagedBuilder::Result {
    return [in](const Evaluate& ask) {
      const Expr doubled = in[0] * 2;
      ask(greater(sum(doubled), 0), {doubled});
      return Exprs{doubled + in[0]};
    };
  };
  for (Int limit = 0; limit < 4 << 20; limit += 128 << 10) {
    const Function f = staged_function({input("x", {"n"})}, {build}, {.cache_bytes = limit});
    for (const Int size : {1, 2, 1, 3, 2, 2, 1}) EXPECT_TRUE(triples(f, size));
  }
}

}  // namespace
}  // namespace faltung::test
