// The common code behind a driver's optional calls: replay, a library's convolutions, and shared
// memory. It runs on a real driver, wrapped so as to have them. None of this runs CUDA's own code.
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "cpu/device.h"
#include "gpu/device.h"
#include "gpu/discovery.h"
#include "graph/gpu_exchange.h"
#include "runtime/function_impl.h"
#include "runtime/verify/checks.h"
#include "selftest/cases.h"
#include "selftest/guarded.h"
#include "support/testing.h"

namespace faltung::test {
namespace {

using gpu::ConvProblem;
using Calls = std::vector<std::function<void()>>;

/// Solves a problem by its definition, on the host.
class Loops final : public gpu::Convolution {
 public:
  Loops(gpu::Driver& driver, ConvProblem problem, std::function<double(double)> relu)
      : driver_(driver), p_(std::move(problem)), relu_(std::move(relu)) {}

  void launch(const std::array<Address, kRoles>& buffers) override {
    const Int outputs = product(p_.y.shape);
    const std::array<Int, 5> sizes = {product(p_.x.shape), product(p_.w.shape), outputs,
                                      p_.has_residual ? outputs : 0,
                                      p_.has_bias ? p_.y.shape[1] : 0};
    const Role result = std::array{y, x, w}[static_cast<int>(p_.result)];
    std::array<std::vector<double>, 5> v;
    for (int i = 0; i < 5; ++i) {
      if (sizes[i] == 0) continue;
      EXPECT_EQ(buffers[i].offset % ConvProblem::kAlignment, 0);
      Tensor values = Tensor::zeros(p_.dtype, {sizes[i]});
      if (i != result) driver_.download(buffers[i], values.mutable_data(), values.bytes());
      v[i] = to_doubles(values);
    }
    const Int inputs = p_.w.shape[1];
    const Int group_outputs = p_.y.shape[1] / (p_.x.shape[1] / inputs);
    for_each_index(p_.y.shape, [&](const Extents& at) {
      double& out = v[y][dot(at, p_.y.strides)];
      Extents taps = p_.w.shape;
      taps[0] = 1;
      for_each_index(taps, [&](const Extents& tap) {
        Extents from = {at[0], at[1] / group_outputs * inputs + tap[1]};
        for (std::size_t i = 0; i < p_.stride.size(); ++i) {
          from.push_back(at[2 + i] * p_.stride[i] + tap[2 + i] * p_.dilation[i] - p_.padding[i]);
          if (from.back() < 0 || from.back() >= p_.x.shape[2 + i]) return;
        }
        double& in = v[x][dot(from, p_.x.strides)];
        double& weight = v[w][at[1] * p_.w.strides[0] + dot(tap, p_.w.strides)];
        if (result == y) out += in * weight;
        if (result == x) in += out * weight;
        if (result == w) weight += in * out;
      });
      if (p_.has_residual) out += v[residual][dot(at, p_.y.strides)];
      if (p_.has_bias) out += v[bias][at[1]];
      if (p_.has_relu) out = relu_(out);
    });
    const Tensor done = Tensor::from(v[result], {sizes[result]}).astype(p_.dtype);
    driver_.upload(done.data(), buffers[result], done.bytes());
  }

 private:
  gpu::Driver& driver_;
  ConvProblem p_;
  std::function<double(double)> relu_;
};

class Broken final : public gpu::Convolution {
  void launch(const std::array<Address, kRoles>& /*buffers*/) override {
    fail<DeviceError>("its grid is too large");
  }
};

/// While it records, it keeps the calls that it would pass on.
class Wrapped final : public gpu::Driver {
 public:
  Wrapped() { properties_.without_cudnn = ""; }

  const gpu::Properties& properties() const override { return properties_; }
  void* allocate(Int bytes) override { return inner_.allocate(bytes); }
  void release(void* buffer) noexcept override { inner_.release(buffer); }
  void upload(const void* from, Address to, Int n) override { inner_.upload(from, to, n); }
  void download(Address from, void* to, Int n) override { inner_.download(from, to, n); }
  void copy(Address from, Address to, Int n) override {
    ++copied;
    queue([=, this] { inner_.copy(from, to, n); });
  }
  void finish() override { inner_.finish(); }
  std::string compile(const std::string& source) override { return inner_.compile(source); }
  std::unique_ptr<gpu::Program> load(const std::string& binary, const std::string& name) override {
    EXPECT_EQ(tape_, nullptr);
    return std::make_unique<Program>(*this, inner_.load(binary, name));
  }
  void gemm(const gpu::Gemm& product, Address a, Address b, Address c) override {
    queue([=, this] { inner_.gemm(product, a, b, c); });
  }

  gpu::Offers convolutions(const ConvProblem& p) override {
    for (std::size_t i = 0; i < p.stride.size(); ++i) {
      const Int span = (p.w.shape[2 + i] - 1) * p.dilation[i] + 1;
      EXPECT_EQ(p.y.shape[2 + i], (p.x.shape[2 + i] + 2 * p.padding[i] - span) / p.stride[i] + 1);
    }
    return [this, p, offered = 0]() mutable -> gpu::Offers::result_type {
      if (++offered <= broken) return std::make_unique<Broken>();
      if (offered > broken + 1 || !takes(p)) return "not this one";
      return std::make_unique<Loops>(inner_, p, relu);
    };
  }

  bool records() const override { return true; }
  std::unique_ptr<gpu::Recording> record(const std::function<void()>& launches) override {
    if (spoils) fail<DeviceError>("the capture was invalidated");
    auto result = std::make_unique<Tape>(*this);
    tape_ = &result->calls;
    launches();
    tape_ = nullptr;
    return result;
  }

  std::function<bool(const ConvProblem&)> takes;
  std::function<double(double)> relu;
  /// How many engines that fail at their launch come before the one that works.
  int broken = 0;
  bool spoils = false;
  int recorded = 0, replayed = 0, destroyed = 0, copied = 0;

 private:
  struct Program final : gpu::Program {
    Program(Wrapped& driver, std::unique_ptr<gpu::Program> inner)
        : driver(driver), inner(std::move(inner)) {}
    Int largest_group() const override { return inner->largest_group(); }
    void launch(std::span<const gpu::Argument> given, const std::array<Int, 3>& groups, Int width,
                Int height) override {
      driver.queue([=, this, arguments = std::vector(given.begin(), given.end())] {
        inner->launch(arguments, groups, width, height);
      });
    }
    Wrapped& driver;
    std::unique_ptr<gpu::Program> inner;
  };
  struct Tape final : gpu::Recording {
    explicit Tape(Wrapped& driver) : driver(driver) { ++driver.recorded; }
    ~Tape() override { ++driver.destroyed; }
    void launch() override {
      ++driver.replayed;
      for (const auto& call : calls) call();
    }
    Wrapped& driver;
    Calls calls;
  };

  void queue(const std::function<void()>& call) {
    tape_ != nullptr ? tape_->push_back(call) : call();
  }

  gpu::Driver& inner_ = gpu::context(gpu_under_test()).driver();
  gpu::Properties properties_ = inner_.properties();
  Calls* tape_ = nullptr;
};

class GpuHooks : public ::testing::Test {
 protected:
  GpuHooks() {
    driver.recorded = driver.replayed = driver.destroyed = driver.broken = 0;
    driver.takes = [](const ConvProblem& /*problem*/) { return true; };
    driver.relu = [](double v) { return v < 0 ? 0 : v; };
  }
  static gpu::Context& context() {
    static auto* const one = new gpu::Context("wrapped", std::make_unique<Wrapped>(), getpid());
    return *one;
  }
  static DevicePtr open(Math math = Math::standard) {
    return gpu::open(context(), context().properties().target, math, cpu::open({}));
  }
  static Function compile(const Exprs& inputs, const Exprs& outputs, const Updates& updates = {},
                          Math math = Math::standard) {
    auto impl = std::make_shared<Function::Impl>(inputs, outputs,
                                                 FunctionOptions{.updates = updates, .math = math});
    impl->device = open(math);
    return Function(impl);
  }
  static std::string fault_of(const Graph& graph, const std::vector<Tensor>& arguments) {
    Verification report;
    check_steps({graph, arguments, guarded(open(Math::fast)), Math::fast}, report);
    return report.ok ? "" : report.fault->message;
  }

  Wrapped& driver = static_cast<Wrapped&>(context().driver());
};

TEST_F(GpuHooks, ATrainingLoopReplaysAFewRecordings) {
  Rng rng(1);
  const Tensor start = random_tensor(rng, {16, 16});
  const Expr x = input("x", {16, 16});
  const auto build = [&](const auto& make) {
    const Parameter w = parameter(start);
    const Expr loss = mean(square(matmul(x, w) - x));
    return make(loss, optim::SGD({w}, 0.05, {.momentum = 0.9}).updates(loss));
  };
  const Function step = build(
      [&](const Expr& loss, const Updates& updates) { return compile({x}, {loss}, updates); });
  const Function expected = build([&](const Expr& loss, const Updates& updates) {
    return function({x}, {loss}, {.updates = updates, .device = "reference"});
  });
  for (int i = 0; i < 30; ++i) {
    const Tensor batch = random_tensor(rng, {16, 16});
    EXPECT_TRUE(close(step({batch})[0], expected({batch})[0], 1e-4)) << "step " << i;
  }
  EXPECT_LE(driver.recorded, 4);
  EXPECT_GE(driver.replayed, 20);
}

TEST_F(GpuHooks, RecordingsAreFewAndDieOnlyInTheirProcess) {
  Rng rng(2);
  const Expr x = input("x", {5});
  std::optional<Function> negate = compile({x}, {-x});
  std::vector<Tensor> arguments;
  for (int i = 0; i < 20; ++i) arguments.push_back(context().fetch(random_tensor(rng, {5})));
  const auto call = [&](const Tensor& argument) {
    EXPECT_TRUE(close((*negate)({argument})[0], evaluate(-constant(argument)), 0));
  };
  std::ranges::for_each(arguments, call);
  EXPECT_EQ(driver.recorded, 0);
  for (const Tensor& argument : arguments) std::ranges::for_each(std::vector(3, argument), call);
  EXPECT_EQ(driver.recorded, 20);
  EXPECT_EQ(driver.replayed, 40);
  EXPECT_EQ(driver.destroyed, 12);

  const pid_t child = fork();
  if (child == 0) {
    negate.reset();
    _exit(driver.destroyed);
  }
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_EQ(WEXITSTATUS(status), 12);
  std::thread([&] { negate.reset(); }).join();
  EXPECT_EQ(driver.destroyed, 20);
}

TEST_F(GpuHooks, ASpoiledRecordingFailsNoCallUnlessAllAre) {
  const Expr x = input("x", {2});
  const Function negate = compile({x}, {-x});
  const Tensor argument = context().fetch(floats({3, -4}, {2}));
  const auto call = [&] { EXPECT_TRUE(close(negate({argument})[0], floats({-3, 4}, {2}), 0)); };
  driver.spoils = true;
  for (int i = 0; i < 9; ++i) call();
  EXPECT_ERROR(DeviceError, call(), "invalidated");
  driver.spoils = false;
  call();
  EXPECT_EQ(driver.replayed, 1);
}

TEST_F(GpuHooks, AReplayReportsAnIndexOutOfRange) {
  const Expr i = input("i", {1}, DType::int64);
  const Function pick = compile({i}, {take(constant(floats({3, -4}, {2})), i)});
  for (int call = 0; call < 3; ++call)
    EXPECT_TRUE(close(pick({Tensor::from<Int>({1}, {1})})[0], floats({-4}, {1}), 0));
  EXPECT_ERROR(Error, pick({Tensor::from<Int>({7}, {1})}), "7");
  EXPECT_GE(driver.replayed, 2);
}

TEST_F(GpuHooks, TheLibraryServesEveryLayerFusedOrNot) {
  for (const bool fuses : {true, false}) {
    for (const KernelCase& each : kernel_cases()) {
      if (!each.name.starts_with("conv ") || !each.name.ends_with(": auto")) continue;
      int passes = 0, fused = 0;
      driver.takes = [&](const ConvProblem& problem) {
        ++(problem.has_epilogue() ? fused : passes);
        return fuses || !problem.has_epilogue();
      };
      const auto [graph, arguments] = each.graph_and_arguments();
      EXPECT_EQ(fault_of(graph, arguments), "") << each.name;
      // Under math=fast it is asked for all three passes, and for the epilogue.
      if (each.is_probe) {
        EXPECT_EQ(std::pair(passes, fused), std::pair(fuses ? 2 : 3, 1));
      }
    }
  }
}

TEST_F(GpuHooks, TheLibraryGetsOneLayoutEqualPaddingAndAlignedBuffers) {
  Leaves leaves;
  const Expr x = leaves.random({2, 4, 6, 7});
  const Expr w = leaves.random({6, 2, 3, 2});
  const ConvOptions options{.stride = {2, 1},
                            .padding = Padding::pairs({{0, 2}, {3, 1}}),
                            .groups = 2,
                            .flip = true,
                            .algorithm = Algorithm::cudnn};
  const Expr y = minimum(relu(conv(x, w, leaves.random({6}), options)), 1.5);
  Exprs results = grad(sum(square(max_pool(y, 2))), {x, w});
  // Both the operand and the result lie an odd number of elements into their buffers.
  Rng rng(4);
  const Expr part = leaves.given(context().fetch(random_tensor(rng, {19})).part(1, {2, 1, 9}));
  const Expr inside = conv(part, leaves.random({1, 1, 3}), {.algorithm = Algorithm::cudnn});
  results.push_back(concat({tanh(leaves.random({1, 1, 7})), inside}));
  EXPECT_EQ(fault_of({leaves.inputs, results, {}}, leaves.arguments), "");
  driver.copied = 0;
  const auto actual = compile(leaves.inputs, results)(leaves.arguments);
  EXPECT_EQ(driver.copied, 2);
  const auto expected = function(leaves.inputs, results, {.device = "reference"})(leaves.arguments);
  for (std::size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(close(actual[i], expected[i], 1e-5));
}

TEST_F(GpuHooks, StepsSayWhetherTheLibraryServes) {
  Leaves leaves;
  const Expr x = leaves.random({1, 8, 5, 5});
  const Expr w = leaves.random({8, 8, 2, 2});
  const auto step = [&](Algorithm algorithm, Math math = Math::standard) {
    return compile({x, w}, {conv(x, w, {.algorithm = algorithm})}, {}, math)
        .steps(leaves.arguments)
        .at(0);
  };
  EXPECT_EQ(step(Algorithm::automatic).algorithm, "cudnn");
  EXPECT_EQ(step(Algorithm::automatic, Math::strict).algorithm, "gemm");
  EXPECT_EQ(step(Algorithm::cudnn, Math::strict).algorithm, "cudnn");
  EXPECT_EQ(step(Algorithm::direct).algorithm, "direct");
  const auto algorithm_of = [&](const Expr& y, Math math) {
    return compile({x, w}, {y}, {}, math).steps(leaves.arguments).at(0).algorithm;
  };
  const Expr wide = conv(x, leaves.weights({64, 8, 2, 2}));
  EXPECT_EQ(algorithm_of(wide, Math::standard), "gemm");
  EXPECT_EQ(algorithm_of(wide, Math::fast), "cudnn");
  EXPECT_EQ(algorithm_of(wide, Math::bfloat16), "cudnn");
  EXPECT_EQ(algorithm_of(conv(x, leaves.weights({8, 1, 3, 3}), {.groups = 8}), Math::fast),
            "direct");
  driver.takes = [](const ConvProblem& /*problem*/) { return false; };
  EXPECT_EQ(step(Algorithm::automatic).algorithm, "gemm");
  EXPECT_EQ(step(Algorithm::automatic).detail, "cuDNN declined: not this one");
  EXPECT_ERROR(Error, step(Algorithm::cudnn), "cannot serve this convolution: not this one");
}

TEST_F(GpuHooks, AnEngineThatFailsAtItsLaunchIsPassedOver) {
  Leaves leaves;
  const Expr x = leaves.random({1, 8, 5, 5});
  const Expr y = conv(x, leaves.weights({8, 8, 2, 2}));
  const Tensor expected = function({x}, {y}, {.device = "reference"})(leaves.arguments)[0];
  const auto step = [&] {
    const Function f = compile({x}, {y});
    EXPECT_TRUE(close(f(leaves.arguments)[0], expected, 1e-5));
    return f.steps(leaves.arguments).at(0);
  };
  driver.broken = 2;
  EXPECT_EQ(step().algorithm, "cudnn");
  driver.takes = [](const ConvProblem& /*problem*/) { return false; };
  EXPECT_EQ(step().detail, "cuDNN declined: its grid is too large");
}

TEST_F(GpuHooks, AReluThatLosesNanOrInfIsNotFused) {
  Leaves leaves;
  const Expr x = leaves.random({1, 8, 5, 5});
  const Expr y = relu(conv(x, leaves.weights({8, 8, 2, 2}), leaves.weights({8})));
  const auto is_fused = [&] {
    const Step step = compile({x}, {y}).steps(leaves.arguments).at(0);
    EXPECT_EQ(step.algorithm, "cudnn");
    return step.detail.find("fused") != std::string::npos;
  };
  EXPECT_TRUE(is_fused());
  driver.relu = [](double v) { return std::fmax(v, 0); };
  EXPECT_FALSE(is_fused());
  driver.relu = [](double v) {
    return std::clamp<double>(v, 0, std::numeric_limits<float>::max());
  };
  EXPECT_FALSE(is_fused());
}

TEST(GpuExchange, CompactArraysAreSharedAndOthersCopied) {
  Rng rng(3);
  const Tensor bytes = random_tensor(rng, {400}, DType::int8);
  const Tensor on_gpu = bytes.to(gpu_under_test());
  const auto owner = std::make_shared<int>();
  for (const auto& [offset, strides, is_shared] : {std::tuple(Int{20}, Extents{4, 1}, true),
                                                   {20, {1, 3}, false},
                                                   {200, {-8, 2}, false},
                                                   {20, {0, 1}, false},
                                                   {21, {4, 1}, false}}) {
    const Tensor borrowed = borrow_from_gpu(
        gpu_under_test(), {Address::of(on_gpu) + offset, DType::int32, {3, 4}, strides, owner});
    const Tensor expected =
        Tensor::from_strided(bytes.values<std::int8_t>().data() + offset, DType::int32, {3, 4},
                             {4 * strides[0], 4 * strides[1]});
    EXPECT_TRUE(close(borrowed.to("cpu"), expected, 0));
    EXPECT_EQ(Address::of(borrowed) == Address::of(on_gpu) + offset, is_shared);
    EXPECT_EQ(owner.use_count(), is_shared ? 2 : 1);
  }
}

TEST(GpuExchange, ALoanKeepsItsBufferFromBeingRecycled) {
  const auto fresh = [] { return floats({1, -2, 3}, {3}).to(gpu_under_test()); };
  std::shared_ptr<void> loan = lend_from_gpu(fresh());
  void* const lent = loan.get();
  EXPECT_NE(Address::of(fresh()).buffer, lent);
  std::thread([&] { loan = nullptr; }).join();
  std::vector<Tensor> later(100);
  std::ranges::generate(later, fresh);
  EXPECT_TRUE(std::ranges::any_of(later, [&](auto& x) { return Address::of(x).buffer == lent; }));
}

}  // namespace
}  // namespace faltung::test
