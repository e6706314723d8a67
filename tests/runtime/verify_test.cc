// Faults are planted in a copy of the cpu device or among the rewrites, and verify must name each.
#include <cmath>
#include <cstring>

#include "ops/map.h"
#include "runtime/verify/checks.h"
#include "support/testing.h"

namespace faltung::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

/// Stands in for the kernel of the node called "victim".
using Sabotage = std::function<void(const Node& node, const Kernel& kernel, const Launch& launch)>;

class Faulty final : public Device {
 public:
  explicit Faulty(Sabotage sabotage) : sabotage_(std::move(sabotage)) {}
  std::string name() const override { return "faulty"; }
  int threads() const override { return cpu_->threads(); }
  bool has_kernel(const Node& node) const override { return cpu_->has_kernel(node); }
  Tensor allocate(DType dtype, const Extents& shape) const override {
    return cpu_->allocate(dtype, shape);
  }
  void execute(const std::function<void()>& launches) const override { cpu_->execute(launches); }
  bool writes_pitched(const Node& node) const override { return cpu_->writes_pitched(node); }
  bool reads_pitched(const Node& node, std::size_t operand) const override {
    return cpu_->reads_pitched(node, operand);
  }

  std::optional<Kernel> fuse_depth_first(std::span<const Link> links) const override {
    return cpu_->fuse_depth_first(links);
  }

  Kernel lower(const Node& node, const Placement& placement) const override {
    Kernel kernel = cpu_->lower(node, placement);
    if (node.name != "victim") return kernel;
    kernel.run = [&node, sound = kernel, sabotage = sabotage_](const Launch& launch) {
      sabotage(node, sound, launch);
    };
    return kernel;
  }

 private:
  DevicePtr cpu_ = open_device({});
  Sabotage sabotage_;
};

template <class Build>
Expr named(const char* name, const Build& build) {
  const NameScope scope(name);
  return build();
}

class Verify : public ::testing::Test {
 protected:
  Rng rng{1};
  Expr x = input("x", {1, 32, 12, 12});
  Tensor values = random_tensor(rng, {1, 32, 12, 12});
  Expr w = parameter(random_tensor(rng, {32, 32, 3, 3}));
  Expr hidden = tanh(x);

  Finding fault(const Exprs& outputs, const Sabotage& sabotage, std::vector<Rule> rules = {}) {
    EXPECT_TRUE(function({x}, outputs).verify({values}).ok);
    const Subject subject{{{x}, outputs, {}},
                          {values},
                          std::make_shared<Faulty>(sabotage),
                          Math::standard,
                          std::move(rules)};
    Verification report;
    check_steps(subject, report);
    check_rewrites(subject, report);
    EXPECT_FALSE(report.ok);
    return report.fault.value_or(Finding{});
  }
};

TEST_F(Verify, NamesAnOutputLeftUnwritten) {
  for (const DType dtype : {DType::float32, DType::int32, DType::boolean}) {
    const Expr source = hidden.astype(dtype);
    const Expr y = named("victim", [&] { return max(source, {.axis = 1, .keepdims = true}); });
    const Finding found = fault({y + y}, [](const Node&, const Kernel&, const Launch&) {});
    EXPECT_EQ(found.name, "max");
    EXPECT_EQ(found.node, "victim");
    EXPECT_THAT(found.index, ElementsAre(0, 0, 0, 0));
  }
}

TEST_F(Verify, NamesASkippedTranspose) {
  const Expr y = named("victim", [&] { return swapaxes(hidden, 2, 3); });
  const Finding found =
      fault({matmul(x, x), sum(y, {.axis = 3})},
            [](const Node& node, const Kernel& /*kernel*/, const Launch& launch) {
              std::memcpy(launch.out.as<char>(), launch.in[0].as<char>(), bytes(node.inputs[0]));
            });
  EXPECT_THAT(found.message, HasSubstr("step 2 (transpose, in node \"victim\") gives"));
  EXPECT_THAT(found.index, ElementsAre(0, 0, 0, 1));
  EXPECT_FLOAT_EQ(found.actual, std::tanh(values.values<float>()[1]));
  EXPECT_FLOAT_EQ(found.expected, std::tanh(values.values<float>()[12]));
}

TEST_F(Verify, NamesAWrongLastSliceOfASplit) {
  Exprs parts = split(hidden, 4, 1);
  parts[3] = named("victim", [&] { return split(hidden, 4, 1)[3]; });
  const Finding found =
      fault(parts, [](const Node& /*node*/, const Kernel& kernel, const Launch& launch) {
        const Address earlier = launch.in[0] + Int{-8} * 144 * 4;
        kernel.run({{&earlier, 1}, launch.out, launch.scratch});
      });
  EXPECT_EQ(found.name, "slice");
  EXPECT_EQ(found.step, 4);
}

TEST_F(Verify, NamesOneElementThatIsSlightlyOff) {
  for (const auto& planted : {std::pair{Algorithm::direct, 0.005F}, {Algorithm::winograd, 0.02F}}) {
    const Expr y = named("victim", [&] { return conv(hidden, w, {.algorithm = planted.first}); });
    const Finding found =
        fault({y}, [&](const Node& /*node*/, const Kernel& kernel, const Launch& launch) {
          kernel.run(launch);
          launch.out.as<float>()[3199] += planted.second;  // of values near 10
        });
    EXPECT_EQ(found.name, "conv");
    EXPECT_THAT(found.index, ElementsAre(0, 31, 9, 9));
  }
}

TEST_F(Verify, NamesAStepThatFoldsWeightsAndAnOperandThatWasOverwritten) {
  const Expr scaled = named("victim", [&] { return tanh(w); });
  EXPECT_THAT(fault({conv(x, scaled)}, [](const Node&, const Kernel&, const Launch&) {}).message,
              HasSubstr("a step that folds weights"));
  const Expr top = named("victim", [&] { return max(hidden, {.axis = 1, .keepdims = true}); });
  const auto scribble = [](const Node& /*node*/, const Kernel& kernel, const Launch& launch) {
    kernel.run(launch);
    launch.in[0].as<float>()[7] = 0;
  };
  EXPECT_THAT(fault({hidden - top}, scribble).message, HasSubstr("was overwritten"));
}

TEST_F(Verify, NamesAnUnsoundRewriteAmongSoundOnes) {
  const Rule unsound{"abs_of_relu_is_its_input", [](const Expr& y, const Facts& /*facts*/) {
                       return is_map(y, Scalar::abs) && is_map(operand(y), Scalar::relu)
                                  ? operand(operand(y))
                                  : Expr();
                     }};
  const Expr y = named("guilty", [&] { return abs(relu(conv(x * 1, w))); });
  const Finding found = fault({relu(conv(y + 0, w) * 2)}, {}, {unsound});
  EXPECT_EQ(found.kind, "rewrite");
  EXPECT_THAT(
      found.message,
      HasSubstr("the rewrite abs_of_relu_is_its_input, in node \"guilty\", changes output 0"));
  EXPECT_NE(found.actual, found.expected);
}

/// y = x * x, whose gradient rule is right only if `slope` is 2.
struct Square {
  double slope;
  static std::string name() { return "planted"; }
  static Type infer(Operands in) { return type_of(in[0]); }
  static constexpr auto along = same_axis;
  static Expr expand(Operands in) { return in[0] * in[0]; }
  Exprs gradient(const Expr& y, const Expr& g) const { return {g * slope * operand(y)}; }
};

TEST_F(Verify, NamesAWrongGradient) {
  EXPECT_TRUE(function({x}, {make(Square{2}, {conv(x, w)})}).verify({values}, {.grad = true}).ok);
  const Verification report =
      function({x}, {make(Square{2.01}, {conv(x, w)})}).verify({values}, {.grad = true});
  EXPECT_THAT(to_string(report), AllOf(HasSubstr("FAILED"), HasSubstr("finite differences give")));
  EXPECT_FALSE(
      check_grad([](const Exprs& in) { return Exprs{make(Square{2.01}, in)}; }, {values}).ok);
}

TEST_F(Verify, NamesAMissingGradientOfASmallVariableAndOneThatIsBarelyWrong) {
  const auto without_gradient = [](const Expr& v) { return floor(v * 0x1p80) / 0x1p80; };
  for (const double size : {0.0, 1e-4, 1.0}) {
    const Expr bias = parameter(evaluate(full({32}, size)));
    const Expr y = conv(tanh(conv(x, w / 20, without_gradient(bias))), w);
    EXPECT_FALSE(function({x}, {y}).verify({values}, {.grad = true}).ok) << size;
  }
  EXPECT_FALSE(check_grad({x}, {x + 5e-4 * without_gradient(x)}, {values}).ok);
}

TEST_F(Verify, AcceptsLogarithmsNearTheirPolesAndMasks) {
  const Expr z = input("z", {"n"});
  const Expr mask = constant(floats({-INFINITY, 0, 0}, {3}));
  const std::vector<std::pair<Expr, std::vector<float>>> cases = {
      {sum(log(1 - sigmoid(z))), {25, 31, 33, 35}},
      {log(softmax(z)), {0, -740}},
      {log(1 - z), {0.9999F, 0.5}},
      {arccosh(z), {1.0001F, 2}},
      {log(z), {1e-12F, 1}},
      {log_softmax(z + mask), {1, 2, 3}},
      {softmax(z), {-INFINITY, 2, 3}}};
  for (const auto& [y, at] : cases) {
    const Verification report =
        function({z}, {y}).verify({floats(at, {std::ssize(at)})}, {.grad = true});
    EXPECT_TRUE(report.ok && report.derivatives == 1) << to_string(report) << format_graph({y});
  }
}

TEST_F(Verify, NotesWhatAnInfOrAnOverflowKeepsItFromChecking) {
  const auto note = [&](const Expr& y, float planted) {
    values.mutable_values<float>()[50] = planted;
    return to_string(function({x}, {y}).verify({values}));
  };
  EXPECT_THAT(note(log(x) + x, INFINITY), HasSubstr("nan at"));
  EXPECT_THAT(note(conv(x, w, {.algorithm = Algorithm::winograd}), INFINITY),
              HasSubstr("(conv, winograd) makes"));
  EXPECT_THAT(note(x / sqrt(x * x), 1e20F),
              HasSubstr("gives 0 at [0,0,4,2] where the reference gives 1"));
}

TEST_F(Verify, NamesTheFirstStepThatMakesANaN) {
  const Expr root = named("root", [&] { return sqrt(sum(x, {.axis = 1}) + 5); });
  const Verification report = function({x}, {matmul(root, root)}).verify({values});
  EXPECT_TRUE(report.ok);
  EXPECT_THAT(to_string(report), HasSubstr("step 1 (elementwise, in node \"root\") makes"));
  EXPECT_TRUE(std::isnan(report.non_finite.value().actual));
}

TEST_F(Verify, RaisesNoFalseAlarm) {
  Expr deep = x;
  for (int i = 0; i < 40; ++i)
    deep =
        max_pool(relu(batch_norm(conv(deep, w, {.padding = 1}))), 3, {.stride = 1, .padding = 1});
  const auto again = [&](double by) { return x / by * by; };
  const Expr scale = w[{0, 0, 0, 0}];
  const Exprs near_ties = {equal(again(3), x),
                           floor(again(5) - x),
                           sqrt(again(7) - x),
                           1 / (again(11) - x),
                           argmax(softmax(x * 1e-7F, 1), {1}),
                           mean(x - mean(x)),
                           exp(x * 60) * 1e-30,
                           (x * 1e-20) * 1e-20 * 1e30,
                           sum(conv(x, w) * scale / scale - conv(x, w + 0 * w))};
  // As written this is 0 everywhere, and in its stable form it is nowhere 0.
  const Expr tiny = log(1 + square(x * 1e-12));
  const Exprs broken_ties = {grad(sum(relu(tiny[{0, 0, 0, 0}])), {x})[0],
                             grad(sum(max_pool(tiny, 2)), {x})[0]};
  for (const Exprs& outputs : {Exprs{deep}, near_ties, broken_ties}) {
    const Verification report = function({x}, outputs).verify({values});
    EXPECT_TRUE(report.ok) << to_string(report);
  }
  const Function layer = function({x}, {max_pool(relu(conv(x, w, {.padding = 1})), 2)});
  for (const float constant : {0.0F, 0.1F}) {
    Tensor flat = evaluate(full(x.shape(), constant));
    flat.mutable_values<float>()[30] = 1e4;
    const Verification report = layer.verify({flat}, {.grad = true});
    EXPECT_TRUE(report.ok) << to_string(report);
  }
}

}  // namespace
}  // namespace faltung::test
