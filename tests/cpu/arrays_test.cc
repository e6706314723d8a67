#include <cmath>
#include <limits>

#include "ops/map.h"
#include "support/targets.h"

namespace faltung::test {
namespace {

class CpuArrays : public EachTarget {};
INSTANTIATE_FOR_EACH_TARGET(CpuArrays);

constexpr std::array kComputedTypes = {DType::float32, DType::float64, DType::int64,  DType::int32,
                                       DType::int8,    DType::uint8,   DType::boolean};

/// The values at which functions go wrong, and ordinary ones at many scales.
Tensor awkward_values(Rng& rng, DType dtype) {
  std::vector<double> values = {0, -0.0, 1,   -1,   2,   -2,         0.5,     -0.5,
                                3, -7,   127, -128, 255, 0x1p31 - 1, -0x1p31, -0x1p63};
  if (is_float(dtype)) {
    values.insert(values.end(), {NAN, HUGE_VAL, -HUGE_VAL, 1e-40, 1e-20, 3e38, -3e38, 88.5, 89, -87,
                                 -103, -200, 0.9999, 2.5});
    for (const double value : to_doubles(random_tensor(rng, {150}))) {
      values.push_back(std::ldexp(value, static_cast<int>(random_int(rng, -6, 5))));
    }
  }
  return Tensor::from(values, {std::ssize(values)}).astype(dtype);
}

TEST_P(CpuArrays, EveryScalarOperationIsRightAtEveryElement) {
  Rng rng(1);
  for (const DType dtype : kComputedTypes) {
    const Tensor values = awkward_values(rng, dtype);
    const Expr x = input("x", {values.size()}, dtype);
    const Shape pairs{values.size(), values.size()};
    const Exprs both = {broadcast_to(expand_dims(x, {1}), pairs), broadcast_to(x, pairs)};
    const double epsilon = dtype == DType::float32 ? 0x1p-23 : 0x1p-52;
    for (int i = 0; i <= static_cast<int>(Scalar::less_equal); ++i) {
      const ScalarRule& op = rule(static_cast<Scalar>(i));
      const bool signed_only = op.op == Scalar::negative || op.op == Scalar::subtract;
      if ((is_float(dtype) ? op.real == nullptr : op.integer == nullptr) ||
          (dtype == DType::boolean && signed_only))
        continue;
      const Expr y = make(Map{op.op}, op.arity == 1 ? Exprs{x} : both);
      const Tensor actual = function({x}, {y}, {.math = Math::strict})({values})[0];
      const Tensor expected = function({x}, {y}, {.device = "reference"})({values})[0];
      if (!is_float(y.dtype())) {
        ASSERT_TRUE(close(actual, expected, 0)) << op.name << " of " << to_string(dtype);
        continue;
      }
      const std::vector<double> got = to_doubles(actual);
      const std::vector<double> wanted = to_doubles(expected);
      for (std::size_t k = 0; k < got.size(); ++k) {
        // 3e-45 is two steps between subnormals.
        const bool same = got[k] == wanted[k] || (std::isnan(got[k]) && std::isnan(wanted[k]));
        if (same || (std::isfinite(wanted[k]) &&
                     std::abs(got[k] - wanted[k]) <= 4 * epsilon * std::abs(wanted[k]) + 3e-45))
          continue;
        const std::vector<double> at = to_doubles(values);
        FAIL() << op.name << " of " << to_string(dtype) << " " << at[k / at.size()] << ", "
               << at[k % at.size()] << " is " << got[k] << ", not " << wanted[k];
      }
    }
  }
}

TEST_P(CpuArrays, ReductionsOverAnyAxes) {
  Rng rng(2);
  for (const Extents& shape :
       std::vector<Extents>{{3, 17, 5}, {2, 700, 3}, {70, 2, 600}, {1, 40000, 1}, {4, 1, 1}}) {
    for (const DType dtype :
         {DType::float32, DType::float64, DType::int32, DType::uint8, DType::boolean}) {
      const Expr x = input("x", to_shape(shape), dtype);
      Exprs outputs;
      for (const Axes& axes : std::vector<Axes>{{0}, {1}, {2}, {0, 2}, {1, 2}, {0, 1, 2}}) {
        // Squares, so that no sum cancels to a value whose relative error means nothing.
        outputs.insert(outputs.end(), {sum(square(x), {axes}), min(x, {axes}), max(x, {axes})});
        if (axes.size() > 1) continue;
        outputs.insert(outputs.end(), {argmin(x, {axes}), argmax(x, {axes}), cumsum(x, axes[0])});
        if (shape[axes[0]] < 20) outputs.push_back(prod(x, {axes}));
      }
      ASSERT_TRUE(matches_reference({x}, outputs, {random_tensor(rng, shape, dtype)}, 1e-6));
    }
  }
}

TEST_P(CpuArrays, MatrixProducts) {
  Rng rng(3);
  for (int i = 0; i < 80; ++i) {
    const DType dtype = kComputedTypes[i % 3 == 0 ? random_int(rng, 0, 6) : 0];
    const Int batch = random_int(rng, 1, 3);
    const Int m = random_int(rng, 1, i % 5 == 0 ? 200 : 14);
    const Int n = random_int(rng, 1, 90);
    const Int k = random_int(rng, 1, i % 7 == 0 ? 900 : 30);
    const bool turn_a = i % 2 == 0;
    const bool turn_b = i % 4 < 2;
    const Tensor a_values =
        random_tensor(rng, turn_a ? Extents{batch, k, m} : Extents{batch, m, k}, dtype);
    const Expr a = input("a", to_shape(a_values.shape()), dtype);
    const Expr b =
        parameter(random_tensor(rng, turn_b ? Extents{batch, n, k} : Extents{batch, k, n}, dtype));
    const Expr y = matmul(turn_a ? swapaxes(a, 1, 2) : a, turn_b ? swapaxes(b, 1, 2) : b);
    const Expr bias = constant(random_tensor(rng, {n}, dtype));
    ASSERT_TRUE(matches_reference({a}, {i % 8 < 3 ? relu(y + bias) : y}, {a_values}, 3e-6)) << i;
  }
}

TEST_P(CpuArrays, MovementOfEveryElementSize) {
  Rng rng(4);
  for (const DType dtype : {DType::float32, DType::int64, DType::float16, DType::uint8}) {
    const Expr x = input("x", {3, 70, 5, 131}, dtype);
    const Expr picks = constant(Tensor::from<Int>({4, -1, 0, 4}, {2, 2}));
    const Expr order = argmax(x, {.axis = 1, .keepdims = true});
    const Exprs outputs = {
        x.transpose({0, 3, 2, 1}),
        x.transpose({1, 0, 2, 3}),
        x.transpose(),
        x[{1, Range{60, 3, -7}, NewAxis{}, Ellipsis{}, Range{{}, {}, 2}}],
        x[{Range{2, 2}}],
        concat({x, x[{Ellipsis{}, Range{0, 1}}], x[{Ellipsis{}, Range{0, 0}}]}, 3),
        tile(x[{0, 0}], {2, 3}),
        pad(x, {{0, 1}, {2, 0}, {0, 0}, {1, 3}}, {.constant_values = 7}),
        pad(x, {{1, 2}}, {.mode = PadMode::reflect}),
        take(x, picks, 2),
        take(x, picks, 3),
        take_along_axis(x, order, 1),
        where(less(x, 9), flip(x), x[{Range{0, 1}, Ellipsis{}, Range{0, 1}}]),
        x.astype(DType::int8),
        x};
    ASSERT_TRUE(matches_reference({x}, outputs, {random_tensor(rng, {3, 70, 5, 131}, dtype)}, 0));
  }
}

TEST(CpuErrors, AnIndexOutOfRangeIsReportedFromAWorker) {
  const Expr index = input("index", {"n"}, DType::int64);
  const NameScope scope("lookup");
  const Function f = function({index}, {take(ones({64, 5, 4096}), index, 1)}, {.threads = 2});
  EXPECT_ERROR(Error, f({Tensor::from<Int>({0, 5}, {2})}),
               "gather: index 5 is out of range for an axis of size 5, in node \"lookup\"");
  EXPECT_EQ(f({Tensor::from<Int>({0, -5}, {2})})[0].shape(), (Extents{64, 2, 4096}));
}

}  // namespace
}  // namespace faltung::test
