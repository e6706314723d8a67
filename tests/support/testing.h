// What most tests need: seeded data, comparisons, and checks of errors.
#pragma once

#include <faltung/faltung.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <random>
#include <string>
#include <vector>

namespace faltung::test {

using Rng = std::mt19937_64;

/// Signed values: normal for floats, and spread over -100..100 (wrapped, for uint8) for integers.
Tensor random_tensor(Rng& rng, const Extents& shape, DType dtype = DType::float32);
/// A uniform integer from `low` to `high`, both included.
std::int64_t random_int(Rng& rng, std::int64_t low, std::int64_t high);

/// The device that FALTUNG_TEST_GPU names, or else "opencl".
std::string gpu_under_test();

Tensor floats(const std::vector<float>& values, const Extents& shape);
std::vector<double> to_doubles(const Tensor& tensor);

/// Whether type and shape agree, NaN and Inf are in the same places, and
/// norm(actual - expected) <= tolerance * norm(expected) over the rest. Integers must be equal.
::testing::AssertionResult close(const Tensor& actual, const Tensor& expected, double tolerance);

/// The value of an expression without inputs.
Tensor evaluate(const Expr& x, const std::string& device = "reference");

/// Whether `check` holds in a forked child, which is killed if it hangs.
bool holds_in_child(const std::function<bool()>& check);

/// Whether the device gives the reference's outputs.
::testing::AssertionResult matches_reference(const std::vector<Expr>& inputs,
                                             const std::vector<Expr>& outputs,
                                             const std::vector<Tensor>& arguments, double tolerance,
                                             const FunctionOptions& options = {});

}  // namespace faltung::test

/// Expects `statement` to throw a `Kind` whose message holds `cause`.
#define EXPECT_ERROR(Kind, statement, cause) \
  EXPECT_THAT([&] { (void)(statement); },    \
              ::testing::ThrowsMessage<Kind>(::testing::HasSubstr(cause)))
