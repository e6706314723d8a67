// Whatever the cost model might choose must be right, not only what it does choose.
#include "cpu/conv/choice.h"
#include "cpu/device.h"
#include "runtime/plan.h"
#include "selftest/guarded.h"
#include "support/testing.h"

namespace faltung::test {
namespace {

Tensor run_kernel(const cpu::Threads& threads, const Kernel& kernel, const Tensor& a,
                  const Tensor& b, const Expr& y) {
  const Tensor packed = kernel.packing ? Tensor::empty(DType::uint8, {kernel.packing->bytes}) : b;
  const Tensor scratch = Tensor::empty(DType::uint8, {kernel.scratch_bytes});
  Tensor result = Tensor::empty(y.dtype(), extents(y));
  const std::array operands = {Address::of(a), Address::of(packed)};
  threads.session([&] {
    if (kernel.packing) kernel.packing->run(Address::of(b), Address::of(packed));
    kernel.run({operands, Address::of(result), Address::of(scratch)});
  });
  return result;
}

TEST(CpuChoices, EveryMethodIsRightAndNoTilingChangesABit) {
  Rng rng(1);
  const Expr x = input("x", {2, 5, 13, 17});
  const Expr w = input("w", {7, 5, 3, 3});
  const Expr y = conv(x, w, {.padding = 1});
  const Tensor xs = random_tensor(rng, extents(x));
  const Tensor ws = random_tensor(rng, extents(w));
  const Tensor expected = function({x, w}, {y}, {.device = "reference"})({xs, ws})[0];
  const Placement placement{{false, true}, {0, 0}};
  const cpu::Request request{y.node(), placement, {3, true}, Math::standard};

  const std::vector<cpu::ConvChoice> choices = cpu::conv_choices(request);
  EXPECT_TRUE(contains(choices, cpu::choose_conv(request)));
  int methods = 0;
  Tensor first;
  for (std::size_t i = 0; i < choices.size(); ++i) {
    const Tensor result =
        run_kernel(request.threads, cpu::conv_kernel(request, choices[i]), xs, ws, y);
    if (i == 0 || choices[i].method != choices[i - 1].method) {
      ASSERT_TRUE(close(result, expected, 2e-5)) << to_string(choices[i]);
      first = result;
      ++methods;
    }
    ASSERT_TRUE(close(result, first, 0)) << to_string(choices[i]);
  }
  EXPECT_EQ(methods, 6);  // direct, planar, and Winograd's four tiles
}

TEST(CpuChoices, StridedWinogradIsRightAtEveryEdge) {
  Rng rng(4);
  for (const Extents& shape :
       {Extents{2, 5, 13, 17}, {1, 19, 12, 8}, {1, 3, 3, 4}, {1, 4, 5, 9, 14}}) {
    for (const Int padding : {0, 1}) {
      Extents filters(shape.size(), 3);
      filters[0] = 21;
      filters[1] = shape[1];
      const Expr x = input("x", to_shape(shape));
      const Expr w = input("w", to_shape(filters));
      const Expr y = conv(x, w, {.stride = 2, .padding = padding});
      const Tensor xs = random_tensor(rng, shape);
      const Tensor ws = random_tensor(rng, filters);
      const Tensor expected = function({x, w}, {y}, {.device = "reference"})({xs, ws})[0];
      const Placement placement{{false, true}, {0, 0}};
      const cpu::Request request{y.node(), placement, {3, true}, Math::standard};
      int tilings = 0;
      for (const cpu::ConvChoice& choice : cpu::conv_choices(request)) {
        if (choice.method.kind != cpu::Method::Kind::winograd) continue;
        const Kernel kernel = cpu::conv_kernel(request, choice);
        ASSERT_TRUE(close(run_kernel(request.threads, kernel, xs, ws, y), expected, 2e-5))
            << to_string(shape) << ", " << to_string(choice);
        ++tilings;
      }
      EXPECT_GT(tilings, 0);
    }
  }
}

TEST(CpuChoices, EveryWeightGradientIsRight) {
  Rng rng(2);
  const Expr x = input("x", {2, 3, 14, 11});
  const Expr dy = input("dy", {2, 4, 10, 7});
  const Expr dw = conv_weight_grad(x, dy, {5, 5});
  const Tensor xs = random_tensor(rng, extents(x));
  const Tensor dys = random_tensor(rng, extents(dy));
  const Tensor expected = function({x, dy}, {dw}, {.device = "reference"})({xs, dys})[0];
  const Placement placement{{false, false}, {0, 0}};
  const cpu::Request request{dw.node(), placement, {2, true}, Math::standard};
  const std::vector<cpu::ConvChoice> choices = cpu::weight_grad_choices(request);
  EXPECT_TRUE(contains(choices, cpu::choose_weight_grad(request)));
  for (const cpu::ConvChoice& choice : choices) {
    const Kernel kernel = cpu::weight_grad_kernel(request, choice);
    ASSERT_TRUE(close(run_kernel(request.threads, kernel, xs, dys, dw), expected, 2e-5))
        << to_string(choice);
  }
}

TEST(CpuGuardZones, HoldAroundChainsAndBetweenPitchedRows) {
  Rng rng(3);
  const auto layer = [&](const Expr& x, Int filters, Int taps) {
    const Tensor weights = random_tensor(rng, {filters, x.shape(1).value(), taps, taps});
    return conv(x, parameter(weights), {.padding = taps / 2});
  };
  const Expr x = input("x", {1, 3, 301, 203});
  const Expr wide = max_pool(tanh(layer(x, 19, 1)), 3, {.stride = 1, .padding = 1});
  const Expr part = layer(wide, 5, 1);
  const Expr y = layer(concat({part, layer(part, 3, 3)}, 1), 2, 1);
  const Tensor values = random_tensor(rng, extents(x));

  const DevicePtr device = guarded(cpu::open({.threads = 1}));
  Trace trace;
  const Graph graph = optimized({{x}, {y}, {}}, *device, Math::standard, trace);
  const std::vector<Schedule::Task> tasks = schedule(graph, device, Math::standard, true).tasks;
  EXPECT_THAT(tasks, testing::Contains(testing::Field(&Schedule::Task::fused_into_next, true)));
  EXPECT_TRUE(std::ranges::any_of(tasks, [](const auto& task) { return task.out.pitch > 0; }));
  const Plan plan(graph, device, Math::standard, std::make_shared<ArenaPool>(), trace);
  const Tensor expected = function({x}, {y}, {.device = "reference"})({values})[0];
  EXPECT_TRUE(close(plan.run({&values, 1}, nullptr)[0], expected, 2e-5));
}

}  // namespace
}  // namespace faltung::test
