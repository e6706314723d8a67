// At a batch of 1, each step must have enough tasks for many cores.
#include "cpu/device.h"
#include "cpu/threads.h"
#include "runtime/plan.h"
#include "support/testing.h"

namespace faltung::test {
namespace {

class CpuTaskCounts : public ::testing::TestWithParam<int> {
 protected:
  Expr weights(const Extents& shape) { return parameter(random_tensor(rng, shape)); }

  /// Every step but a small one must give tasks to at least three quarters of the threads.
  void check(const Expr& x, const Expr& y) {
    const int threads = GetParam();
    const DevicePtr device = cpu::open({.threads = threads});
    Trace trace;
    const Plan plan(optimized({{x}, {y}, {}}, *device, Math::standard, trace), device,
                    Math::standard, std::make_shared<ArenaPool>(), trace);
    const Tensor values = random_tensor(rng, extents(x));
    plan.run_watched(
        {&values, 1}, [&](const auto& task, const Launch& /*memory*/, const auto& launch) {
          const Int before = cpu::Threads::shared_tasks();
          launch();
          if (task.fused_into_next) return;
          const Step step = describe_step(task.node.node(), "cpu");
          // A task of less than about 10 microseconds would cost more to hand over than it saves.
          const double worth = std::max(step.flops / 1e6, static_cast<double>(step.traffic) / 2e5);
          const Int wanted = std::min<Int>(threads, static_cast<Int>(worth)) * 3 / 4;
          EXPECT_GE(std::max<Int>(cpu::Threads::shared_tasks() - before, 1), wanted)
              << step.op << " " << to_string(step.shape) << " " << task.kernel.detail;
        });
  }

  Rng rng{1};
};
INSTANTIATE_TEST_SUITE_P(On, CpuTaskCounts, ::testing::Values(16, 64));

TEST_P(CpuTaskCounts, ResidualAndMobileLayers) {
  const Expr x = input("x", {1, 3, 224, 224});
  Expr y = max_pool(conv(x, weights({64, 3, 7, 7}), {.stride = 2, .padding = 3}), 2);
  for (const Int channels : {64, 128, 256, 512}) {
    const Int stride = channels > 64 ? 2 : 1;
    y = conv(y, weights({channels, y.shape(1).value(), 3, 3}), {.stride = stride, .padding = 1});
    y = relu(y + conv(y, weights({channels, channels, 3, 3}), {.padding = 1}));
    const Int wide = 4 * channels;
    Expr z = silu(conv(y, weights({wide, channels, 1, 1})));
    z = silu(conv(z, weights({wide, 1, 5, 5}), {.padding = 2, .groups = wide}));
    y = conv(z * sigmoid(mean(z, {.axis = {2, 3}, .keepdims = true})),
             weights({channels, wide, 1, 1}));
  }
  check(x, matmul(mean(y, {.axis = {2, 3}}), weights({512, 1000})));
}

TEST_P(CpuTaskCounts, TransformerLayers) {
  for (const Int tokens : {197, 1500}) {
    const Expr x = input("x", {tokens, 384});
    const Expr heads = matmul(layer_norm(x), weights({384, 1152}))
                           .reshape({tokens, 3, 6, 64})
                           .transpose({1, 2, 0, 3});
    const Expr mixed = swapaxes(attention(heads[{0}], heads[{1}], heads[{2}]), 0, 1);
    const Expr hidden = gelu(matmul(mixed.reshape(x.shape()), weights({384, 1536})));
    check(x, softmax(x + matmul(hidden, weights({1536, 384}))));
  }
}

}  // namespace
}  // namespace faltung::test
