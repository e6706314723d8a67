// math="bfloat16": its instructions against their plain twin, and the layers that use them.
#include <bit>
#include <cmath>
#include <cstdlib>

#include "cpu/multiplier.h"
#include "support/fenced.h"
#include "support/targets.h"

namespace faltung::test {
namespace {

using ::testing::HasSubstr;

class CpuBFloat16 : public EachTarget {
 protected:
  void TearDown() override {
    unsetenv("FALTUNG_BFLOAT16");
    EachTarget::TearDown();
  }

  Expr random(const Extents& shape) {
    arguments.push_back(random_tensor(rng, shape));
    return inputs.emplace_back(input("", to_shape(shape)));
  }

  /// Checks y and its gradients, with the twin and then with whatever this CPU has.
  void check_with_gradients(const Expr& y) {
    const std::vector<Expr> wrt = inputs;
    std::vector<Expr> outputs = vjp({y}, wrt, {random(to_extents(y.shape()))});
    outputs.push_back(y);
    setenv("FALTUNG_BFLOAT16", "plain", 1);
    EXPECT_THAT(check(outputs), HasSubstr("bfloat16, plain"));
    unsetenv("FALTUNG_BFLOAT16");
    const bool has_instructions = simd::bfloat16_gemm_configs().size() > 1;
    EXPECT_EQ(check(outputs).find("no bfloat16 instructions") == std::string::npos,
              has_instructions);
    inputs.clear();
    arguments.clear();
  }

  /// Returns the details of the steps.
  std::string check(const std::vector<Expr>& outputs) {
    const Function f = function(inputs, outputs, {.threads = 1, .math = Math::bfloat16});
    const Verification report = f.verify(arguments);
    EXPECT_TRUE(report.ok) << to_string(report);
    EXPECT_TRUE(matches_reference(inputs, outputs, arguments, 1e-2, {.math = Math::bfloat16}));
    const std::vector<Tensor> alone = f(arguments);
    const std::vector<Tensor> shared =
        function(inputs, outputs, {.threads = 5, .math = Math::bfloat16})(arguments);
    for (std::size_t i = 0; i < alone.size(); ++i) EXPECT_TRUE(close(shared[i], alone[i], 0));
    std::string details;
    for (const Step& step : f.steps(arguments)) details += step.detail + '\n';
    return details;
  }

  Rng rng{1};
  std::vector<Expr> inputs;
  std::vector<Tensor> arguments;
};
INSTANTIATE_FOR_EACH_TARGET(CpuBFloat16);

/// The nearest number with 8 significant bits. A tie goes to the even one.
double rounded(float x) {
  int exponent = 0;
  const double fraction = std::frexp(x, &exponent);
  return std::ldexp(std::nearbyint(std::ldexp(fraction, 8)), exponent - 8);
}

TEST_P(CpuBFloat16, RoundsToNearestEvenAndKeepsNaN) {
  std::vector<float> values = {0x1.01p0F,     0x1.03p0F, -0x1.010002p0F, 0x1.ffp0F,
                               0x1.00fffep3F, 0,         -HUGE_VALF,     0x1.fffffep127F};
  // The bits that make the first a NaN are all dropped, and rounding the second would carry.
  values.insert(values.end(), {std::bit_cast<float>(0x7f800001U), std::bit_cast<float>(~0U)});
  for (const double x : to_doubles(random_tensor(rng, {27})))
    values.push_back(static_cast<float>(x));
  for (const simd::BFloat16GemmConfig& config : simd::bfloat16_gemm_configs()) {
    const Fenced<BFloat16> halves(std::ssize(values));
    config.round(values.data(), halves.data(), std::ssize(values));
    for (Int i = 0; i < std::ssize(values); ++i) {
      const double wanted = rounded(values[i]);
      EXPECT_THAT(to_float(halves[i]),
                  ::testing::NanSensitiveFloatNear(
                      wanted > 0x1.fffffep127 ? HUGE_VALF : static_cast<float>(wanted), 0))
          << config.name << ", " << values[i];
    }
  }
}

TEST_P(CpuBFloat16, AProductSumsTheRoundedFactors) {
  for (const simd::BFloat16GemmConfig& config : simd::bfloat16_gemm_configs()) {
    const cpu::Multiplier<float> gemm(config);
    for (int trial = 0; trial < 150; ++trial) {
      const Int rows = random_int(rng, 1, trial % 10 == 0 ? 400 : 14);
      const Int columns = random_int(rng, 1, gemm.panel_width);
      const Int segments = random_int(rng, 1, 3);
      const Int depth = random_int(rng, 1, trial % 10 == 1 ? 900 : 20);
      const bool transposed = trial % 3 == 0;
      const Int terms = segments * depth;
      const Int width = round_up(columns, gemm.lanes);
      const Fenced<float> a(rng, rows * terms);
      const Fenced<float> b(rng, terms * width);
      const Int step = transposed ? rows : 1;
      std::vector<const float*> starts;
      Extents shifts;
      Extents targets;
      for (Int i = 0; i < rows; ++i) starts.push_back(&a[transposed ? i : i * terms]);
      for (Int i = 0; i < rows; ++i) targets.push_back(i * columns);
      for (Int s = 0; s < segments; ++s) shifts.push_back(s * depth * step);

      const Fenced<float> packed(gemm.packed_depth(terms) * width);
      gemm.finish_panel(b.data(), packed.data(), terms, width);
      const Fenced<float> c(rows * columns);
      const Fenced<std::byte> scratch(gemm.scratch_bytes(rows, terms));
      gemm.multiply({.rows = rows,
                     .columns = columns,
                     .segments = segments,
                     .depth = depth,
                     .a = starts.data(),
                     .a_step = step,
                     .b = packed.data(),
                     .c = {c.data(), targets.data()},
                     .shifts = shifts.data()},
                    cpu::Scratch(scratch.data()));
      for (Int at = 0; at < rows * columns; at += 1 + at / 64) {
        double sum = 0;
        for (Int k = 0; k < terms; ++k)
          sum += rounded(starts[at / columns][k * step]) * rounded(b[k * width + at % columns]);
        ASSERT_NEAR(c[at], sum, 1e-7 * static_cast<double>(terms + 4))
            << config.name << ", trial " << trial;
      }
    }
  }
}

TEST_P(CpuBFloat16, ConvolutionsAndTheirGradients) {
  check_with_gradients(conv(random({2, 67, 5, 6}), random({70, 67, 1, 1})));
  check_with_gradients(conv(random({1, 66, 7, 6}), random({128, 33, 3, 2}),
                            {.stride = 2, .padding = 1, .groups = 2}));
}

TEST_P(CpuBFloat16, MatrixProductsAndAttention) {
  check_with_gradients(matmul(random({2, 37, 75}), random({75, 81})));
  // Scalar code takes too few queries at a time for rounding the keys to pay.
  if (simd::gemm_config<float>().lanes == 1) return;
  check_with_gradients(
      attention(random({70, 65}), random({99, 65}), random({99, 67}), {.causal = true}));
}

TEST_P(CpuBFloat16, AnUnknownSettingIsRefused) {
  setenv("FALTUNG_BFLOAT16", "yes", 1);
  const Expr y = matmul(random({3, 3}), random({3, 3}));
  EXPECT_ERROR(Error, function(inputs, {y}, {.math = Math::bfloat16})(arguments),
               "FALTUNG_BFLOAT16 is \"yes\"");
}

}  // namespace
}  // namespace faltung::test
