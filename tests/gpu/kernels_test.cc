// The GPU kernels where the selftest's small cases do not take them.
#include "cpu/device.h"
#include "gpu/device.h"
#include "gpu/discovery.h"
#include "gpu/lower.h"
#include "runtime/function_impl.h"
#include "selftest/cases.h"
#include "selftest/run.h"
#include "support/testing.h"

namespace faltung {
void PrintTo(const KernelCase& each, std::ostream* out) { *out << each.name; }
}  // namespace faltung

namespace faltung::test {
namespace {

DevicePtr open_gpu(const std::function<void(gpu::Target&)>& change) {
  gpu::Context& context = gpu::context(gpu_under_test());
  gpu::Target target = context.properties().target;
  change(target);
  return gpu::open(context, target, Math::standard, cpu::open({}));
}

std::vector<Tensor> run_on(const DevicePtr& device, const Graph& graph, Values arguments) {
  Trace trace;
  const Plan plan(optimized(graph, *device, Math::standard, trace), device, Math::standard,
                  std::make_shared<ArenaPool>(), trace);
  std::vector<Tensor> results = plan.run(arguments, nullptr);
  std::ranges::transform(results, results.begin(), on_host);
  return results;
}

::testing::AssertionResult is_right(const Leaves& leaves, const Exprs& outputs) {
  return matches_reference(leaves.inputs, outputs, leaves.arguments, 1e-5,
                           {.device = gpu_under_test()});
}

using GpuCase = ::testing::TestWithParam<KernelCase>;

// Oclgrind runs each in a process of its own. With no poison and no buffer that another case has
// written, it then sees what is uninitialised.
TEST_P(GpuCase, GivesTheCpusResults) {
  const auto [graph, arguments] = GetParam().graph_and_arguments();
  const std::vector<Tensor> actual =
      run_on(open_gpu([](gpu::Target& /*target*/) {}), graph, arguments);
  const std::vector<Tensor> expected = run_on(cpu::open({}), graph, arguments);
  // A tie between two 8-bit values may round either way. The selftest checks those steps one by
  // one.
  const double tolerance = GetParam().name.starts_with("int8 ") ? 2e-2 : 2e-5;
  for (std::size_t i = 0; i < actual.size(); ++i)
    EXPECT_TRUE(close(actual[i], expected[i], tolerance)) << GetParam().name << ", output " << i;
}

std::vector<KernelCase> small_cases() {
  std::vector<KernelCase> cases = kernel_cases();
  std::erase_if(cases, [](const KernelCase& each) { return each.is_cpu_only || each.is_large; });
  return cases;
}
INSTANTIATE_TEST_SUITE_P(Each, GpuCase, ::testing::ValuesIn(small_cases()));

TEST(GpuKernels, ConvolveInChunks) {
  for (const Int bytes : {1, 3000, 20000}) {
    const DevicePtr device = open_gpu([&](gpu::Target& target) { target.chunk_bytes = bytes; });
    const Selftest report = run_selftest(device, true, {.only = "conv "});
    EXPECT_TRUE(report.ok) << bytes << " bytes: " << to_string(report);
  }
}

// The other tests run in the form for a CPU, if that is what the driver has.
TEST(GpuKernels, InTheFormForWarps) {
  const DevicePtr device = open_gpu([](gpu::Target& target) { target.has_warps = true; });
  for (const char* cases :
       {"conv depthwise", "conv 3x3: ", "strided: gemm", "_pool", "batch_norm"}) {
    const Selftest report = run_selftest(device, true, {.only = cases});
    EXPECT_TRUE(report.ok) << to_string(report);
  }
}

TEST(GpuLowering, ScratchDoesNotGrowWithTheImage) {
  const gpu::Target target;
  const Expr x = input("x", {2, 32, 200, 200, 200});
  const Expr w = input("w", {32, 32, 3, 3, 3});
  for (const auto& [algorithm, stride] :
       {std::pair(Algorithm::gemm, 1), {Algorithm::gemm, 2}, {Algorithm::winograd, 1}}) {
    const ConvOptions options{.stride = stride, .algorithm = algorithm};
    const Expr y = conv(x, w, options);
    for (const Expr& pass : {y, conv_input_grad(y, w, {200, 200, 200}, options),
                             conv_weight_grad(x, y, {3, 3, 3}, options)}) {
      const gpu::Lowered lowered =
          gpu::lower(pass.node(), {{false, false}, {}}, target, Math::standard);
      EXPECT_LE(lowered.list.scratch_bytes, 4 * target.chunk_bytes) << pass.node().op->name();
    }
  }
}

TEST(GpuLowering, ProductsRoundTheirFactorsOnlyAsTheModeAllows) {
  const auto factors = [](const Expr& y, Math math) {
    std::set<Factors> all;
    for (const gpu::Command& command :
         gpu::lower(y.node(), {{false, false}, {}}, {}, math).list.commands) {
      if (const auto* product = std::get_if<gpu::Product>(&command))
        all.insert(product->gemm.factors);
    }
    return all;
  };
  const Expr x = input("x", {8, 64, 32, 32}), w = input("w", {64, 64, 3, 3});
  const Expr wide = input("wide", {64, 64}, DType::float64);
  for (const auto& [math, allowed] : {std::pair(Math::standard, Factors::exact),
                                      {Math::fast, Factors::tf32},
                                      {Math::bfloat16, Factors::bfloat16}}) {
    EXPECT_EQ(factors(matmul(x, x), math), std::set{allowed});
    EXPECT_EQ(factors(conv(x, w, {.algorithm = Algorithm::gemm}), math), std::set{allowed});
    EXPECT_EQ(factors(conv(x, w, {.algorithm = Algorithm::winograd}), math),
              std::set{Factors::exact});
    EXPECT_EQ(factors(matmul(wide, wide), math), std::set{Factors::exact});
  }
}

TEST(GpuLowering, ADeviceWithoutFloat64RefusesItByName) {
  const DevicePtr device = open_gpu([](gpu::Target& target) { target.float64 = false; });
  Leaves leaves;
  const Expr x = leaves.random({5});
  const Expr inside = exp(x.astype(DType::float64)).astype(DType::float32);
  EXPECT_ERROR(DeviceError, run_on(device, {{x}, {inside}, {}}, leaves.arguments),
               "has no float64");
  EXPECT_TRUE(close(run_on(device, {{x}, {-x}, {}}, leaves.arguments)[0],
                    evaluate(-constant(leaves.arguments[0])), 0));
}

TEST(GpuLowering, OptimizersNeedNoFloat64) {
  const DevicePtr device = open_gpu([](gpu::Target& target) { target.float64 = false; });
  const Parameter w = parameter(floats({1, -2, 3}, {3}));
  for (const Updates& updates :
       {optim::SGD({w}, 0.1, {.momentum = 0.9}).updates(sum(square(w))),
        optim::AdamW({w}, 0.1).updates(sum(square(w)), {.clip_norm = 1})}) {
    const Graph graph = with_updates({}, {}, updates);
    const std::vector<Tensor> actual = run_on(device, graph, {});
    for (std::size_t i = 0; i < actual.size(); ++i)
      EXPECT_TRUE(close(actual[i], evaluate(graph.outputs[i]), 1e-6));
  }
}

TEST(GpuLimits, PositionsBeyondInt32) {
  constexpr Int kFar = (Int{1} << 31) - 2;
  for (const Algorithm algorithm : {Algorithm::direct, Algorithm::gemm}) {
    Leaves leaves;
    const Expr x = leaves.random({2, 3, 6});
    const Expr w = leaves.random({5, 3, 2});
    const Expr y = conv(x, w, {.stride = kFar + 2, .padding = kFar, .algorithm = algorithm});
    Exprs results = grad(sum(square(y)), {x, w});
    results.push_back(y);
    EXPECT_TRUE(is_right(leaves, results));
  }
}

TEST(GpuLimits, MoreWorkGroupsThanOneAxisTakes) {
  Leaves leaves;
  const Expr tall = leaves.random({66001, 1}, DType::int8) * leaves.random({256}, DType::int8);

  EXPECT_TRUE(is_right(leaves, {tall}));
}

TEST(GpuLimits, MoreSizesThanArgumentsHold) {
  Leaves leaves;
  Axes order = axis_range(0, 8);
  Expr total = leaves.random(Extents(8, 2));
  for (int i = 0; i < 23; ++i) {
    std::ranges::shuffle(order, Rng(i));
    total = total + leaves.random(Extents(8, 2)).transpose(order);
  }
  EXPECT_TRUE(is_right(leaves, {total}));
}

TEST(GpuLimits, NoKernelHasMoreBuffersThanArgumentsHold) {
  Leaves leaves;
  Exprs outputs;
  // Each difference has two readers, so each of them computes it from two loads of its own.
  const auto difference = [&] {
    const Expr shared = leaves.random({3, 4}) - leaves.random({4});
    outputs.push_back(square(shared));
    return shared;
  };
  Expr picked = difference();
  for (int i = 0; i < 24; ++i)
    picked = where(leaves.random({3, 4}, DType::boolean), difference(), picked);
  outputs.push_back(picked);
  Trace trace;
  const DevicePtr device = open_gpu([](gpu::Target& /*target*/) {});
  const Graph graph = optimized({leaves.inputs, outputs, {}}, *device, Math::standard, trace);
  for (const Expr& x : topological_order(graph.outputs))
    EXPECT_LE(16 * (x.node().inputs.size() + 1), 1024) << x.node().op->name();
  EXPECT_TRUE(is_right(leaves, outputs));
}

TEST(GpuLimits, ProductsAtAnyOffset) {
  // Parts of a concatenation are computed in place, at offsets that no sub-buffer can have.
  Leaves leaves;
  const Expr a = leaves.random({16, 32});
  const Expr product = matmul(a, leaves.random({32, 16}));
  const Expr whole = concat({tanh(leaves.random({1, 16})), product});
  EXPECT_TRUE(is_right(leaves, {whole, matmul(product, leaves.random({16, 16}))}));
}

}  // namespace
}  // namespace faltung::test
