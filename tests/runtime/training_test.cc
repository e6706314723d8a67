// What makes a training step fast and small: fused layers, repeated values and updates in place.
#include <atomic>
#include <thread>

#include "support/testing.h"

namespace faltung::test {
namespace {

class Training : public ::testing::Test {
 protected:
  Parameter weights(const Extents& shape) {
    return parameter(evaluate(constant(random_tensor(rng, shape)) / 4));
  }
  Expr learned(const Extents& shape) { return parameters.emplace_back(weights(shape)); }
  Expr normalized(const Expr& x) {
    const std::int64_t channels = x.shape(1).value();
    return batch_norm(x, 1 + learned({channels}), learned({channels}), {}, {});
  }
  Expr layer(const Expr& x, std::int64_t filters, std::int64_t side,
             const ConvOptions& options = {}) {
    const std::int64_t inputs = x.shape(1).value() / options.groups;
    return conv(x, learned({filters, inputs, side, side}), options);
  }
  Expr image(const Extents& shape) {
    arguments = {random_tensor(rng, shape)};
    return x = input("x", to_shape(shape));
  }
  Function gradients(const Expr& y, int threads = 1) const {
    return function({x}, grad(mean(square(y)), parameters), {.threads = threads});
  }

  /// Checks every step of the gradients, and that the threads change no bit.
  std::map<std::string, int> check(const Expr& y) {
    const Function f = gradients(y);
    const Verification report = f.verify(arguments);
    EXPECT_TRUE(report.ok) << to_string(report);
    const std::vector<Tensor> alone = f(arguments);
    for (const int threads : {2, 11}) {
      const std::vector<Tensor> shared = gradients(y, threads)(arguments);
      for (std::size_t i = 0; i < alone.size(); ++i) EXPECT_TRUE(close(shared[i], alone[i], 0));
    }
    return f.rewrites(arguments);
  }

  Rng rng{1};
  Expr x;
  std::vector<Tensor> arguments;
  std::vector<Expr> parameters;
};

TEST_F(Training, ConvolutionsDoTheWorkOfTheNormsBetweenThem) {
  const Expr wide = silu(normalized(layer(image({3, 2, 131, 135}), 20, 1)));
  const Expr mixed =
      silu(normalized(layer(wide, 20, 3, {.stride = 2, .padding = 1, .groups = 20})));
  const Expr gated =
      mixed * sigmoid(layer(mean(mixed, {.axis = Axes{2, 3}, .keepdims = true}), 20, 1));
  const Expr y = layer(gated, 3, 1);
  auto rewrites = check(y);
  for (const char* name : {"rematerialize", "fuse_prologue", "reduce_in_epilogue"})
    EXPECT_GT(rewrites[name], 0) << name;
  EXPECT_TRUE(matches_reference({x}, grad(mean(square(y)), parameters), arguments, 1e-3));
}

TEST_F(Training, PoolsAndResizesAfterANorm) {
  const Expr pooled = max_pool(relu(normalized(layer(image({2, 2, 45, 43}), 19, 3))), 3,
                               {.stride = 2, .padding = 1});
  const Expr enlarged = resize(layer(pooled, 5, 1), {.scale = {2}, .mode = Interpolation::linear});
  EXPECT_GT(check(avg_pool(group_norm(enlarged, 5), 2))["rematerialize"], 0);
}

TEST_F(Training, ALayerKeepsOneActivationRatherThanThree) {
  constexpr int kLayers = 12;
  Expr y = image({4, 16, 64, 64});
  for (int i = 0; i < kLayers; ++i) y = silu(normalized(layer(y, 16, 1)));
  EXPECT_LT(gradients(y).memory(arguments).arena, (kLayers + 5) * arguments[0].bytes());
}

TEST_F(Training, AMaskWaitsAsBits) {
  constexpr int kLayers = 12;
  Expr y = image({2047, 33});
  for (int i = 0; i < kLayers; ++i) y = where(less(matmul(y, weights({33, 33})), 0), 0, y + 1);
  const Expr dx = grad(sum(square(y)), {x})[0];
  const Function f = function({x}, {dx});
  EXPECT_TRUE(f.verify(arguments).ok);
  EXPECT_GE(f.rewrites(arguments)["pack_mask"], kLayers - 2);
  EXPECT_LT(f.memory(arguments).arena, 5 * arguments[0].bytes());
}

/// A step that adds 1 to `up` and takes 1 from `down`, each after a product.
class InPlace : public ::testing::Test {
 protected:
  static const void* address(const Parameter& w) { return w.value().data(); }
  static double first(const Tensor& value) { return to_doubles(value)[0]; }

  static constexpr std::int64_t kSide = 256;
  Expr x = input("x", {kSide, kSide});
  Tensor fractions = evaluate(ones({kSide, kSide}) / kSide);
  Parameter up = parameter(evaluate(zeros({kSide, kSide})));
  Parameter down = parameter(evaluate(zeros({kSide, kSide})));
  Expr one = matmul(x, ones({kSide, kSide}));
  Function step = function({x}, {}, {.updates = {{up, up + one}, {down, down - one}}});
};

TEST_F(InPlace, AnUpdateReusesItsMemoryUnlessSomeoneHoldsTheValue) {
  step({fractions});
  const void* before = address(up);
  step({fractions});
  EXPECT_EQ(address(up), before);
  const Tensor held = up.value();
  step({fractions});
  EXPECT_EQ(first(held), 2);
  EXPECT_EQ(first(up.value()), 3);
  EXPECT_EQ(first(down.value()), -3);
}

TEST_F(InPlace, AnInterruptAtAnyPointChangesBothOrNeither) {
  step({fractions});
  for (int allowed = 0; first(up.value()) == 1; ++allowed) {
    int asked = 0;
    const InterruptScope scope([&] { return asked++ >= allowed; });
    try {
      step({fractions});
      EXPECT_GT(allowed, 0);
    } catch (const Interrupted&) {
      EXPECT_EQ(first(up.value()), 1);
    }
    ASSERT_EQ(first(down.value()), -first(up.value()));
  }
}

TEST_F(InPlace, UpdatesThatReadEachOtherSeeTheOldValues) {
  const Function swap =
      function({}, {}, {.updates = {{up, down * 2 + 1}, {down, up.transpose({1, 0}) - 3}}});
  for (int i = 0; i < 3; ++i) swap({});
  EXPECT_THAT(to_doubles(up.value()), ::testing::Each(-3));
  EXPECT_THAT(to_doubles(down.value()), ::testing::Each(-8));
}

TEST_F(InPlace, AnotherThreadNeverSeesAnUpdateHalfDone) {
  const Function imbalance =
      function({}, {max(abs(up + down)) + max(up) - min(up)}, {.threads = 1});
  std::atomic<bool> is_done = false;
  std::thread trainer([&] {
    for (int i = 0; i < 200; ++i) step({fractions});
    is_done = true;
  });
  while (!is_done) {
    EXPECT_EQ(first(imbalance({})[0]), 0);
    std::this_thread::yield();
    const std::vector<double> values = to_doubles(up.value());
    EXPECT_EQ(values.front(), values.back());
  }
  trainer.join();
  EXPECT_EQ(first(up.value()), 200);
}

TEST(ColumnSums, OfAValueThatIsAlsoConcatenated) {
  Rng rng(1);
  const Expr x = input("x", {1, 16, 16, 16});
  const auto layer = [&](const Expr& in, std::int64_t side) {
    const Tensor w = random_tensor(rng, {16, in.shape(1).value(), side, side});
    return conv(in, constant(w), {.padding = side / 2});
  };
  const Expr a = layer(x, 1);
  const std::vector outputs{mean(a * a, {.axis = {2, 3}}), layer(concat({a, layer(x, 3)}, 1), 1)};
  EXPECT_TRUE(matches_reference({x}, outputs, {random_tensor(rng, {1, 16, 16, 16})}, 1e-4));
}

}  // namespace
}  // namespace faltung::test
