#include "runtime/memory_planner.h"
#include "runtime/weights.h"
#include "support/testing.h"

namespace faltung::test {
namespace {

TEST(Function, AnErrorNamesTheOperationTheOperandsAndTheNode) {
  const Expr w = input("w", {64, 4, 7, 7});
  const Expr x = input("x", {1, "c", 224, 224});
  const NameScope scope("stem");
  const char* message =
      "conv: x has 3 channels but w expects 4 (x: float32[1,3,224,224], w: float32[64,4,7,7], "
      "stride=[1,1], padding=[(0,0),(0,0)], groups=1), in node \"stem\"";
  EXPECT_ERROR(ShapeError, conv(input("x", {1, 3, 224, 224}), w), message);
  const Function f = function({x, w}, {conv(x, w)});
  EXPECT_ERROR(ShapeError, f({evaluate(ones({1, 3, 224, 224})), evaluate(ones({64, 4, 7, 7}))}),
               message);
}

TEST(Function, SizesAreCheckedAtTheCall) {
  const Expr a = input("a", {"n"});
  const Expr b = input("b", {"n"});
  const Expr c = input("c", {Size::unknown()});
  const Tensor one = floats({1}, {1});
  const Tensor two = floats({1, 2}, {2});
  EXPECT_ERROR(ShapeError, function({a, b}, {a})({one, two}), "where \"a\" makes n = 1");
  EXPECT_ERROR(ShapeError, function({a, c}, {a + c})({two, one}),
               "only a size declared as 1 broadcasts");
  EXPECT_ERROR(ShapeError, function({a}, {ones({"m"})})({one}), "no input of the function gives");
  EXPECT_ERROR(Error, function({a}, {a + b}), "need the input \"b\"");
}

TEST(Function, ABatchOfOneValueLeavesRunningStatisticsAlone) {
  const Expr x = input("x", {"n", 2});
  const Parameter mean = parameter(floats({0, 0}, {2}));
  const Parameter var = parameter(floats({1, 1}, {2}));
  const Function f = function({x}, {batch_norm(x, {}, {}, mean, var, {.training = true})});
  EXPECT_ERROR(ShapeError, f({floats({1, 2}, {1, 2})}), "more than one value per channel");
  EXPECT_THAT(to_doubles(var.value()), ::testing::ElementsAre(1, 1));
}

TEST(Function, ResultsShareMemoryWithNothing) {
  const Expr x = input("x", {2});
  const Parameter w = parameter(floats({3, 4}, {2}));
  const Expr y = x + w;
  const Function f = function({x}, {x, w, y, y.reshape({2, 1})}, {.updates = {{w, y}}});
  const Tensor argument = floats({1, 2}, {2});
  std::vector<Tensor> results = f({argument});
  for (std::size_t i = 0; i < results.size(); ++i)
    results[i].mutable_values<float>()[0] = -static_cast<float>(i);
  EXPECT_THAT(to_doubles(w.value()), ::testing::ElementsAre(4, 6));
  f({argument});
  for (std::size_t i = 0; i < results.size(); ++i)
    EXPECT_EQ(results[i].values<float>()[0], -static_cast<float>(i));
  EXPECT_THAT(to_doubles(argument), ::testing::ElementsAre(1, 2));
}

TEST(Function, FoldedWeightsFollowEveryAssignmentInEveryPlan) {
  Rng rng(1);
  const Expr x = input("x", {"n", 8, "h", 9});
  const Parameter w = parameter(random_tensor(rng, {8, 8, 3, 3}));
  const Parameter scale = parameter(random_tensor(rng, {8}));
  const Expr y = batch_norm(conv(x, w), scale, {}, ones({8}), ones({8}));
  const Function f = function({x}, {y});
  const Function reference = function({x}, {y}, {.device = "reference"});
  const Function halve = function({}, {}, {.updates = {{w, w * 0.5}}});
  for (int i = 0; i < 60; ++i) {
    if (i % 3 == 1) scale.assign(random_tensor(rng, {8}));
    if (i % 7 == 2) halve({});
    const Tensor values = random_tensor(rng, {1, 8, random_int(rng, 3, 25), 9});
    ASSERT_TRUE(close(f({values})[0], reference({values})[0], 2e-5)) << i;
  }
}

TEST(Weight, IsComputedOnceForAllWhoAskAndAgainAfterAnAssignment) {
  const DevicePtr cpu = open_device({});
  const Parameter w = parameter(floats({1, 2}, {2}));
  int packings = 0;
  const Packing packing{0, "test", 8, [&](Address from, Address to) {
                          std::copy_n(from.as<float>(), 2, to.as<float>());
                          ++packings;
                        }};
  const auto first = Weight::shared(w * 2, packing, cpu, Math::standard);
  const auto second = Weight::shared(w * 2, packing, cpu, Math::standard);
  EXPECT_EQ(first->value().data(), second->value().data());
  EXPECT_NE(Weight::shared(w * 3, packing, cpu, Math::standard), first);
  EXPECT_EQ(packings, 1);
  w.assign(floats({5, 6}, {2}));
  EXPECT_EQ(static_cast<const float*>(second->value().data())[1], 12);
  EXPECT_EQ(packings, 2);
}

TEST(Function, AGraph100000NodesDeepBuildsRunsAndIsFreed) {
  const Expr x = input("x", {"n"}, DType::float64);
  const Expr step = constant(Tensor::from<double>({0.25, -0.5}, {2}));
  Expr y = x;
  for (int i = 0; i < 100000; ++i) y = y + step;
  const std::vector<Expr> outputs = {y, grad(sum(y), {x})[0]};
  for (const char* device : {"cpu", "reference"}) {
    const auto results =
        function({x}, outputs, {.device = device})({Tensor::from<double>({1, 2}, {2})});
    EXPECT_THAT(to_doubles(results[0]), ::testing::ElementsAre(25001, -49998));
    EXPECT_THAT(to_doubles(results[1]), ::testing::ElementsAre(1, 1));
  }
  EXPECT_THAT(format_graph({y}, {.depth = 3}), ::testing::HasSubstr("..."));
  EXPECT_GT(to_dot({y}).size(), 100000);
}

TEST(MemoryPlanner, LivingBuffersNeverOverlapAndDeadOnesAreReused) {
  Rng rng(2);
  std::vector<Lifetime> buffers;
  Int total = 0;
  for (Int i = 0; i < 400; ++i) {
    buffers.push_back({random_int(rng, 1, 5000), i / 2, i / 2 + random_int(rng, 0, 6)});
    total += buffers.back().bytes;
  }
  for (const Int largest : {Int{1} << 30, Int{12000}}) {
    const auto [spots, segments] = plan_memory(buffers, 128, largest);
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      const auto [segment, offset] = spots[i];
      ASSERT_EQ(offset % 128, 0);
      ASSERT_LE(offset + buffers[i].bytes, segments.at(segment));
      for (std::size_t j = 0; j < i; ++j) {
        const bool apart = segment != spots[j].segment ||
                           offset >= spots[j].offset + buffers[j].bytes ||
                           spots[j].offset >= offset + buffers[i].bytes;
        ASSERT_TRUE(apart || buffers[j].last < buffers[i].first) << i << " and " << j;
      }
    }
    EXPECT_EQ(segments.size() > 1, largest == 12000);
    EXPECT_LE(std::ranges::max(segments), largest);
    EXPECT_LT(std::reduce(segments.begin(), segments.end()), total / 10);
  }
}

}  // namespace
}  // namespace faltung::test
