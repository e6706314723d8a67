// Every way to run an integer product must give the integers of a plain loop.
#include "cpu/device.h"
#include "cpu/int8/choice.h"
#include "cpu/simd/bytes.h"
#include "functions/integer_product.h"
#include "ops/conv.h"
#include "ops/matmul.h"
#include "selftest/run.h"
#include "support/targets.h"

namespace faltung::test {
namespace {

using CpuIntegers = EachTarget;
using Method = cpu::IntegerChoice::Method;

Tensor integers(Rng& rng, const Extents& shape, DType dtype, Int low, Int high) {
  std::vector<Int> values(product(shape));
  for (Int& value : values) value = random_int(rng, low, high);
  return Tensor::from(values, shape).astype(dtype);
}

/// A 2-D convolution or its transpose, channels-last.
struct Layer {
  Int height, width, inputs, outputs, taps;
  Int stride = 1, padding = 0, dilation = 1, groups = 1;
  bool is_transposed = false;

  Int result_size(Int size) const {
    const Int span = (taps - 1) * dilation + 1 - 2 * padding;
    return is_transposed ? (size - 1) * stride + span : (size - span) / stride + 1;
  }
  Extents x_shape() const { return {1, height, width, inputs}; }
  Extents w_shape() const {
    return is_transposed ? Extents{inputs, outputs / groups, taps, taps}
                         : Extents{outputs, inputs / groups, taps, taps};
  }

  OpPtr op() const {
    const Window window{
        {stride, stride}, {dilation, dilation}, Shape(2, padding), Shape(2, padding)};
    return make_op(Conv{is_transposed ? ConvPass::input_grad : ConvPass::forward,
                        window,
                        groups,
                        false,
                        Algorithm::automatic,
                        is_transposed ? Shape{result_size(height), result_size(width)} : Shape{},
                        {Channels::last, Channels::last}});
  }

  std::vector<std::int32_t> plain_sums(const Tensor& x, const Tensor& w, Int zero) const {
    const Int rows = result_size(height);
    const Int columns = result_size(width);
    const Tensor wide = w.astype(DType::int32);
    const std::uint8_t* xs = x.values<std::uint8_t>().data();
    const std::int32_t* ws = wide.values<std::int32_t>().data();
    std::vector<std::int32_t> sums(rows * columns * outputs);
    const Int in_group = inputs / groups;
    const Int out_group = outputs / groups;
    const Extents anchors =
        is_transposed ? Extents{height, width, taps, taps} : Extents{rows, columns, taps, taps};
    for_each_index(anchors, [&](const Extents& at) {
      const Int i = at[0] * stride + at[2] * dilation - padding;
      const Int j = at[1] * stride + at[3] * dilation - padding;
      const Int pitch = is_transposed ? columns : width;
      if (i < 0 || j < 0 || i >= (is_transposed ? rows : height) || j >= pitch) return;
      const Int anchor = at[0] * anchors[1] + at[1];
      const std::uint8_t* from = xs + (is_transposed ? anchor : i * pitch + j) * inputs;
      std::int32_t* to = sums.data() + (is_transposed ? i * pitch + j : anchor) * outputs;
      const Int tap = at[2] * taps + at[3];
      for (Int m = 0; m < outputs; ++m) {
        for (Int k = 0, c = m / out_group * in_group; k < in_group; ++k, ++c) {
          const Int filter = is_transposed ? c * out_group + m % out_group : m * in_group + k;
          to[m] += static_cast<std::int32_t>((from[c] - zero) * ws[filter * taps * taps + tap]);
        }
      }
    });
    return sums;
  }
};

/// Runs every choice, and returns their methods.
std::set<Method> expect_sums(const OpPtr& op, const Tensor& x, const Tensor& w, Int zero,
                             const std::vector<std::int32_t>& expected) {
  const Expr y = make(IntegerProduct{op}, {constant(x), constant(w), full({}, zero, DType::uint8)});
  const Placement placement{{false, true, true}, {}};
  const cpu::Request request{y.node(), placement, {3, true}, Math::standard};
  const Tensor zeros = Tensor::from<Int>({zero}, {}).astype(DType::uint8);
  std::set<Method> methods;
  for (const cpu::IntegerChoice& choice : cpu::integer_choices(request)) {
    const Kernel kernel = cpu::integer_kernel(request, choice);
    Tensor packed = Tensor::empty(DType::uint8, {kernel.packing->bytes});
    Tensor scratch = Tensor::empty(DType::uint8, {kernel.scratch_bytes});
    Tensor result = Tensor::empty(DType::int32, extents(y));
    for (Tensor* each : {&packed, &scratch, &result})
      std::memset(each->mutable_data(), 0xa5, each->bytes());
    const std::array operands = {Address::of(x), Address::of(packed), Address::of(zeros)};
    request.threads.session([&] {
      kernel.packing->run(Address::of(w), Address::of(packed));
      kernel.run({operands, Address::of(result), Address::of(scratch)});
    });
    EXPECT_TRUE(std::ranges::equal(result.values<std::int32_t>(), expected))
        << kernel.detail << " on " << to_string(x) << " and " << to_string(w);
    methods.insert(choice.method);
  }
  return methods;
}

TEST_P(CpuIntegers, EveryChoiceGivesTheSumsOfAPlainLoop) {
  Rng rng(1);
  std::set<Method> methods;
  for (const Layer& layer : std::initializer_list<Layer>{{7, 9, 3, 5, 3, 1, 1},
                                                         {5, 11, 36, 83, 1},
                                                         {12, 11, 8, 64, 1, 2, 1},
                                                         {9, 6, 20, 35, 3, 1, 1},
                                                         {9, 8, 35, 17, 3},
                                                         {11, 12, 8, 50, 3, 2, 1},
                                                         {8, 9, 12, 9, 1, 2},
                                                         {9, 9, 12, 6, 2, 1, 3, 3, 3},
                                                         {6, 7, 3, 6, 3, 1, 1, 1, 3},
                                                         {7, 10, 79, 79, 3, 1, 1, 1, 79},
                                                         {11, 9, 21, 21, 5, 2, 2, 1, 21},
                                                         {9, 13, 6, 6, 2, 3, 1, 2, 6},
                                                         {4, 5, 8, 7, 3, 2, 1, 1, 1, true},
                                                         {3, 4, 6, 1, 2, 3, 0, 1, 1, true},
                                                         {3, 4, 5, 5, 2, 3, 0, 1, 5, true}}) {
    for (const DType dtype : {DType::int8, DType::int16}) {
      const Tensor x = integers(rng, layer.x_shape(), DType::uint8, 0, 255);
      const Tensor w = dtype == DType::int8 ? integers(rng, layer.w_shape(), dtype, -128, 127)
                                            : integers(rng, layer.w_shape(), dtype, -255, 255);
      const Int zero = random_int(rng, 0, 255);
      methods.merge(expect_sums(layer.op(), x, w, zero, layer.plain_sums(x, w, zero)));
    }
  }
  EXPECT_EQ(methods.size(), 4);
}

TEST_P(CpuIntegers, EveryChoiceAgreesWithTheReferenceOnAVolume) {
  Rng rng(7);
  const Tensor x = integers(rng, {2, 4, 7, 6, 5}, DType::uint8, 0, 255);
  const Tensor w = integers(rng, {9, 5, 2, 3, 3}, DType::int8, -128, 127);
  const Window window{Extents(3, 1), Extents(3, 1), Shape(3, 1), Shape(3, 1)};
  const OpPtr op = make_op(Conv{ConvPass::forward,
                                window,
                                1,
                                false,
                                Algorithm::automatic,
                                {},
                                {Channels::last, Channels::last}});
  const Tensor sums =
      evaluate(integer_product(op, constant(x), full({}, 77, DType::uint8), constant(w)));
  const std::span<const std::int32_t> expected = sums.values<std::int32_t>();
  EXPECT_EQ(expect_sums(op, x, w, 77, {expected.begin(), expected.end()}).size(), 3);
}

TEST_P(CpuIntegers, TheLargestTermsDoNotSaturateOverALongSum) {
  Rng rng(2);
  constexpr Int kTerms = 65'792;  // 255 x 128 x 65,794 would overflow
  for (const auto [value, zero, weight] :
       {std::array<Int, 3>{255, 0, -128}, {255, 0, 127}, {0, 255, -128}}) {
    const Tensor x = integers(rng, {2, kTerms}, DType::uint8, value, value);
    const Tensor w = integers(rng, {kTerms, 3}, DType::int8, weight, weight);
    const auto sum = static_cast<std::int32_t>(kTerms * (value - zero) * weight);
    expect_sums(make_op(Matmul{}), x, w, zero, std::vector<std::int32_t>(6, sum));
  }
}

TEST_P(CpuIntegers, WinogradIsExactUpToItsLimit) {
  Rng rng(3);
  for (const Int channels : {1827, 1828}) {
    const Layer layer{6, 6, channels, 2, 3};
    const Tensor x = integers(rng, layer.x_shape(), DType::uint8, 255, 255);
    const Tensor w = integers(rng, layer.w_shape(), DType::int8, -128, -128);
    const std::set<Method> methods = expect_sums(layer.op(), x, w, 0, layer.plain_sums(x, w, 0));
    EXPECT_EQ(methods.contains(Method::winograd_4), channels == 1827);
  }
  // Values at the ends of their ranges, in random patterns, stretch the transforms most.
  const Layer layer{14, 14, 32, 3, 3, 1, 1};
  Tensor x = integers(rng, layer.x_shape(), DType::uint8, 0, 1);
  Tensor w = integers(rng, layer.w_shape(), DType::int8, 0, 1);
  for (std::uint8_t& value : x.mutable_values<std::uint8_t>()) value *= 255;
  for (std::int8_t& value : w.mutable_values<std::int8_t>()) value = value == 0 ? -128 : 127;
  for (const Int zero : {0, 255}) expect_sums(layer.op(), x, w, zero, layer.plain_sums(x, w, zero));
}

TEST_P(CpuIntegers, ATableIsLookedUpAtEveryIndexAndLength) {
  Rng rng(4);
  const Tensor table = integers(rng, {256}, DType::uint8, 0, 255);
  for (const Int count : {1, 31, 64, 256 + 97, 1000}) {
    std::vector<std::uint8_t> x(count), y(count), expected;
    for (Int i = 0; i < count; ++i)
      expected.push_back(table.values<std::uint8_t>()[x[i] = i * 37 % 256]);
    simd::byte_loops().lookup(table.values<std::uint8_t>().data(), x.data(), y.data(), count);
    EXPECT_EQ(y, expected);
  }
}

TEST_P(CpuIntegers, BytesAreTransposedAtEverySize) {
  Rng rng(6);
  for (const Extents& shape : {Extents{3, 53}, Extents{16, 16}, Extents{37, 70}, Extents{5, 9}}) {
    const Tensor x = integers(rng, shape, DType::uint8, 0, 255);
    Tensor y = Tensor::empty(DType::uint8, {shape[1], shape[0]});
    simd::byte_loops().transpose(x.values<std::uint8_t>().data(), shape[1],
                                 y.mutable_values<std::uint8_t>().data(), shape[0], shape[0],
                                 shape[1]);
    EXPECT_TRUE(close(y, evaluate(constant(x).transpose()), 0));
  }
}

TEST_P(CpuIntegers, RequantizingRoundsTheProductAndThenTheSum) {
  Rng rng(5);
  constexpr Int kColumns = 61, kRows = 400;
  const Tensor sums = integers(rng, {kRows, kColumns}, DType::int32, -1500, 1500);
  // Tenths give many near ties, which a fused multiply-add would round the other way.
  std::vector<float> table;
  for (const float entry : {0.1F, 0.4F, -101.0F, 154.0F, 101.0F})
    table.insert(table.end(), kColumns, entry);
  std::vector<Int> rows;
  for (Int i = 0; i < kRows; ++i) rows.push_back(i * kColumns);
  std::vector<std::uint8_t> y(kRows * kColumns), expected;
  for (const std::int32_t sum : sums.values<std::int32_t>()) {
    const volatile float scaled = static_cast<float>(sum) * 0.1F;
    expected.push_back(
        static_cast<std::uint8_t>(std::clamp(std::nearbyint(scaled + 0.4F) + 101, 0.0F, 255.0F)));
  }
  simd::byte_loops().requantize(sums.values<std::int32_t>().data(), kColumns, kRows, kColumns,
                                {DType::uint8, table.data(), kColumns, 0, 0,
                                 reinterpret_cast<std::byte*>(y.data()), rows.data()});
  EXPECT_EQ(y, expected);
}

TEST_P(CpuIntegers, QuantisedNetworksAgreeWithTheReferenceStepByStep) {
  const Selftest report = run_selftest(cpu::open({.threads = 2}), true, {.only = "int8 "});
  EXPECT_TRUE(report.ok) << to_string(report);
  EXPECT_GE(report.cases.size(), 5);
}

INSTANTIATE_FOR_EACH_TARGET(CpuIntegers);

}  // namespace
}  // namespace faltung::test
