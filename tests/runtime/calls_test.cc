// Calls among other things: threads, interruptions, forks and the caller's floating-point mode.
#include <atomic>
#include <cfenv>
#include <thread>

#include "runtime/stages.h"
#include "support/testing.h"

namespace faltung::test {
namespace {

/// Two parameters that always cancel, unless a call sees one old and one new.
class Calls : public ::testing::TestWithParam<std::string> {
 protected:
  /// after(before(x)). In stages, a value is asked for between the two.
  Function compile(const std::function<Expr(const Expr&)>& before,
                   const std::function<Expr(const Expr&)>& after, const Updates& updates = {}) {
    FunctionOptions options{.updates = updates, .device = GetParam(), .threads = 2};
    if (GetParam() != "staged") return function({x}, {after(before(x))}, options);
    options.device = "cpu";
    const auto build = [=](const std::vector<Expr>& in) -> StagedBuilder::Result {
      return [=](const Evaluate& ask) {
        const Expr middle = before(in[0]);
        ask(greater(sum(middle), 1e30), {middle});
        return std::vector{after(middle)};
      };
    };
    return staged_function({x}, {build}, options);
  }
  Function compile_reader(const Updates& updates = {}) {
    return compile([this](const Expr& y) { return matmul(y, up * 2); },
                   [this](const Expr& y) { return y + 2 * matmul(ones({1, kSide}), down); },
                   updates);
  }
  bool cancels(const Function& f) const {
    return std::ranges::count(to_doubles(f({all_ones})[0]), 0) == kRows * kSide;
  }
  static double first(const Parameter& w) { return to_doubles(w.value())[0]; }

  // Enough rows for two threads.
  static constexpr std::int64_t kRows = 1200, kSide = 16;
  Expr x = input("x", {kRows, kSide});
  Tensor all_ones = evaluate(ones({kRows, kSide}));
  Parameter up = parameter(evaluate(ones({kSide, kSide})));
  Parameter down = parameter(evaluate(-ones({kSide, kSide})));
  Updates moves = {{up, up + 1}, {down, down - 1}};
  Function move = function({}, {}, {.updates = moves});
};

INSTANTIATE_TEST_SUITE_P(On, Calls, ::testing::Values("cpu", "reference", "staged"),
                         [](const auto& info) { return info.param; });

TEST_P(Calls, SeeTheParametersOfOneMoment) {
  const Function f = compile_reader();
  const InterruptScope between_steps([&] {
    const double before = first(up);
    move({});
    EXPECT_EQ(first(up), before + 1);
    return false;
  });
  EXPECT_TRUE(cancels(f));
  EXPECT_TRUE(cancels(f));
  EXPECT_TRUE(f.verify({all_ones}, {.grad = GetParam() == "reference"}).ok);
  EXPECT_GT(first(up), 4);
}

TEST_P(Calls, CanBeMadeBetweenTheStepsOfOneThatSharesTheirWeights) {
  const Function f = compile_reader();
  const Function other = compile_reader();
  const InterruptScope between_steps([&] {
    move({});
    EXPECT_TRUE(cancels(other));
    return false;
  });
  EXPECT_TRUE(cancels(f));
}

TEST_P(Calls, FromSeveralThreadsLoseNoUpdateAndSeeNoneHalfDone) {
  const Function reader = compile_reader();
  const Function writer = compile_reader(moves);
  {
    std::vector<std::jthread> callers;
    for (const Function* f : {&reader, &writer, &reader, &writer}) {
      callers.emplace_back([this, f] {
        for (int i = 0; i < 15; ++i) EXPECT_TRUE(cancels(i == 4 ? compile_reader() : *f));
      });
    }
  }
  EXPECT_EQ(first(up), 1 + 2 * 14);
}

TEST_P(Calls, ThatDrawNeverShareTheirNumbers) {
  const Random rng(1);
  const Expr draw = rng.uniform({1}, 0, 1, DType::float64);
  const Function f =
      compile([](const Expr& y) { return y; }, [&](const Expr& /*y*/) { return draw; });
  std::vector<double> drawn(12);
  {
    std::vector<std::jthread> callers;
    for (double& each : drawn)
      callers.emplace_back([&] { each = to_doubles(f({all_ones})[0])[0]; });
  }
  EXPECT_EQ(std::set(drawn.begin(), drawn.end()).size(), drawn.size());
}

TEST_P(Calls, StopAtAnyStepAndChangeNothing) {
  const Function f = compile_reader(moves);
  int stops = 0;
  for (;; ++stops) {
    const InterruptScope scope([left = stops]() mutable { return left-- == 0; });
    try {
      EXPECT_TRUE(cancels(f));
      break;
    } catch (const Interrupted&) {
      ASSERT_EQ(first(up), 1);
      ASSERT_EQ(first(down), -1);
    }
  }
  EXPECT_GT(stops, 3);
  EXPECT_EQ(first(up), 2);

  const InterruptScope always([] { return true; });
  EXPECT_THROW(f.profile({all_ones}), Interrupted);
  EXPECT_THROW(f.verify({all_ones}, {.grad = true}), Interrupted);
  EXPECT_THROW(selftest({}), Interrupted);
  const InterruptScope again([&] { return cancels(f); });
  EXPECT_ERROR(Error, f({all_ones}), "a call is under way on this thread");
}

TEST_P(Calls, WorkInAChildThatWasForkedDuringAnyStepOfAnotherThread) {
  const Function f = compile_reader(moves);
  const InterruptScope between_steps([&] {
    const std::jthread forker([&] { EXPECT_TRUE(holds_in_child([&] { return cancels(f); })); });
    return false;
  });
  EXPECT_TRUE(cancels(f));
}

TEST_P(Calls, WorkInAChildThatWasForkedAtAnyTime) {
  const Function f = compile_reader(moves);
  // Whatever the process sets up once is done by now.
  EXPECT_TRUE(cancels(f));
  const std::jthread caller([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) EXPECT_TRUE(cancels(f) && cancels(compile_reader()));
  });
  for (int i = 0; i < 10; ++i)
    EXPECT_TRUE(holds_in_child([&] { return cancels(f) && cancels(compile_reader()); }));
}

TEST_P(Calls, IgnoreAndRestoreTheFloatingPointMode) {
  const auto make = [&] {
    return compile([&](const Expr& y) { return y / 3 + sum(up / 7) * 0.1; },
                   [](const Expr& y) { return concat({y * 1.1, y / 0}); });
  };
  const Tensor tenths = evaluate(ones({kRows, kSide}, DType::float64) * 0.7);
  const Function f = make();
  const Tensor expected = make()({tenths})[0];
  std::fenv_t usual;
  std::fegetenv(&usual);
  std::fesetround(FE_UPWARD);
  std::feclearexcept(FE_ALL_EXCEPT);
  feenableexcept(FE_DIVBYZERO | FE_INVALID);
  const Tensor actual = f({tenths})[0];
  const int raised = std::fetestexcept(FE_ALL_EXCEPT);
  const volatile float tiny = 1e-38F;
  const volatile float rounded_up = tiny * tiny;
  std::fesetenv(&usual);
  EXPECT_TRUE(close(actual, expected, 0));
  EXPECT_EQ(raised, 0);
  EXPECT_GT(rounded_up, 0);
}

TEST(Interruption, WaitsForAUsersBuilder) {
  bool is_built = false;
  const Function f = function_per_shape({input("x", {"n"})}, [&](const std::vector<Expr>& in) {
    const Expr scale = constant(evaluate(ones({1}) + 1));
    is_built = true;
    return std::vector{in[0] * scale};
  });
  const InterruptScope always([] { return true; });
  EXPECT_TRUE(f.state().empty());
  is_built = false;
  EXPECT_THROW(f({floats({4}, {1})}), Interrupted);
  EXPECT_TRUE(is_built);
}

TEST(Fork, DuringAnotherThreadsCompilation) {
  std::atomic<bool> first = true;
  std::optional<Function> f;
  const auto doubles = [&] { return to_doubles((*f)({floats({4}, {1})})[0])[0] == 8; };
  f = function_per_shape({input("x", {"n"})}, [&](const std::vector<Expr>& in) {
    if (first.exchange(false)) std::jthread([&] { EXPECT_TRUE(holds_in_child(doubles)); }).join();
    return std::vector{in[0] * 2};
  });
  EXPECT_TRUE(doubles());
}

}  // namespace
}  // namespace faltung::test
