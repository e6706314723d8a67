#include "support/testing.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>

namespace faltung::test {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

Tensor random_tensor(Rng& rng, const Extents& shape, DType dtype) {
  Tensor values = Tensor::empty(DType::float64, shape);
  std::normal_distribution<double> normal;
  const std::int64_t most = dtype == DType::boolean ? 1 : 100;
  for (double& value : values.mutable_values<double>()) {
    value = is_float(dtype) ? normal(rng) : static_cast<double>(random_int(rng, -most, most));
  }
  return values.astype(dtype);
}

std::int64_t random_int(Rng& rng, std::int64_t low, std::int64_t high) {
  return std::uniform_int_distribution(low, high)(rng);
}

std::string gpu_under_test() {
  const char* named = std::getenv("FALTUNG_TEST_GPU");
  return named != nullptr ? named : "opencl";
}

Tensor floats(const std::vector<float>& values, const Extents& shape) {
  return Tensor::from(values, shape);
}

std::vector<double> to_doubles(const Tensor& tensor) {
  const Tensor wide = tensor.astype(DType::float64);
  return {wide.values<double>().begin(), wide.values<double>().end()};
}

AssertionResult close(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (to_string(actual) != to_string(expected)) {
    return AssertionFailure() << "got " << to_string(actual) << ", not " << to_string(expected);
  }
  const DType wide = is_float(actual.dtype()) ? DType::float64 : DType::int64;
  const Tensor got = actual.astype(wide);
  const Tensor wanted = expected.astype(wide);
  if (wide == DType::int64) {
    const auto a = got.values<std::int64_t>();
    const auto [at, e] = std::ranges::mismatch(a, wanted.values<std::int64_t>());
    if (at == a.end()) return AssertionSuccess();
    return AssertionFailure() << "element " << at - a.begin() << " is " << *at << ", not " << *e;
  }
  const double* a = got.values<double>().data();
  const double* e = wanted.values<double>().data();
  double error = 0;
  double norm = 0;
  for (std::int64_t i = 0; i < got.size(); ++i) {
    if (std::isfinite(a[i]) && std::isfinite(e[i])) {
      error += (a[i] - e[i]) * (a[i] - e[i]);
      norm += e[i] * e[i];
    } else if (a[i] != e[i] && !(std::isnan(a[i]) && std::isnan(e[i]))) {
      return AssertionFailure() << "element " << i << " is " << a[i] << ", not " << e[i];
    }
  }
  if (std::sqrt(error) <= tolerance * std::sqrt(norm)) return AssertionSuccess();
  return AssertionFailure() << "relative error " << std::sqrt(error / norm) << " is above "
                            << tolerance << " in " << to_string(actual);
}

Tensor evaluate(const Expr& x, const std::string& device) {
  return function({}, {x}, {.device = device})({})[0];
}

AssertionResult matches_reference(const std::vector<Expr>& inputs, const std::vector<Expr>& outputs,
                                  const std::vector<Tensor>& arguments, double tolerance,
                                  const FunctionOptions& options) {
  const Function compiled = function(inputs, outputs, options);
  const std::vector<Tensor> actual = compiled(arguments);
  const std::vector<Tensor> expected =
      function(inputs, outputs, {.device = "reference"})(arguments);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (AssertionResult result = close(actual[i], expected[i], tolerance); !result) {
      return result << ", in output " << i << " of\n" << compiled.explain(arguments);
    }
  }
  return AssertionSuccess();
}

bool holds_in_child(const std::function<bool()>& check) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    // An exception must not reach the test runner, which would go on in the child.
    [&]() noexcept { _exit(check() ? 0 : 1); }();
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

}  // namespace faltung::test
