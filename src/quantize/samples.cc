#include "quantize/samples.h"

#include <chrono>
#include <cmath>

#include "graph/device_memory.h"
#include "graph/node.h"

namespace faltung::quantizer {
namespace {

Tensor checked_argument(const Tensor& given, const Model::Value& declared) {
  if (!given) fail("it is missing");
  Tensor value = on_host(given);
  if (is_float(value.dtype())) {
    const Tensor seen = value.astype(is_float(declared.dtype) ? declared.dtype : value.dtype())
                            .astype(DType::float64);
    const std::span<const double> values = seen.values<double>();
    const auto bad = std::ranges::find_if_not(values, [](double v) { return std::isfinite(v); });
    if (bad != values.end())
      fail("element {} is {}", bad - values.begin(), std::isnan(*bad) ? "NaN" : "infinite");
  }
  if (value.size() == 0) fail("it is empty ({})", value);
  if (!declared.shape) return value;
  Extents shape = value.shape();
  if (shape.size() + 1 == declared.shape->size()) shape.insert(shape.begin(), 1);
  return value.reshape(shape);
}

/// Into how many samples of the declared batch size, or else of 1, the arguments can be cut.
Int batches_in(const Model& model, const Function::Arguments& sample) {
  std::optional<Int> batches;
  for (std::size_t i = 0; i < sample.size(); ++i) {
    const Shape declared = model.inputs()[i].shape.value_or(Shape());
    if (declared.size() < 2 || declared.size() != sample[i].shape().size()) return 1;
    const Int each = declared[0].known() ? declared[0].value() : 1;
    const Int size = sample[i].shape()[0];
    if (each == 0 || size % each != 0 || (batches && *batches != size / each)) return 1;
    batches = size / each;
  }
  return batches.value_or(1);
}

/// `count` of the equal pieces of each array's first axis, from `first` on.
Function::Arguments pieces(const Function::Arguments& arrays, Int all, Int first, Int count) {
  if (all == 1) return arrays;
  Function::Arguments result;
  for (const Tensor& array : arrays) {
    Extents shape = array.shape();
    shape[0] = shape[0] / all * count;
    result.push_back(array.part(array.size() / all * first, shape));
  }
  return result;
}

/// Whether two pieces give the same results apart as together. The first axis may also be time.
bool is_batch(const Function& compiled, const Function::Arguments& arrays, Int all) {
  try {
    const std::vector<Tensor> together = compiled(pieces(arrays, all, 0, 2));
    const auto halves = [](const Tensor& y) { return !y.shape().empty() && y.shape()[0] % 2 == 0; };
    if (!std::ranges::all_of(together, halves)) return false;
    const Samples apart = {compiled(pieces(arrays, all, 0, 1)),
                           compiled(pieces(arrays, all, 1, 1))};
    const Samples expected = {pieces(together, 2, 0, 1), pieces(together, 2, 1, 1)};
    return std::ranges::all_of(relative_errors(apart, expected),
                               [](double error) { return error < 1e-4; });
  } catch (const ShapeError&) {
    return false;
  }
}

void expect_fit(const Tensor& value, const Model::Value& declared) {
  const auto agree = [](Int size, const Size& wanted) { return !wanted.known() || wanted == size; };
  if (declared.shape && !std::ranges::equal(value.shape(), *declared.shape, agree)) {
    fail<ShapeError>("input \"{}\" has the shape {}, but the model takes {}", declared.name,
                     value.shape(), *declared.shape);
  }
}

}  // namespace

Samples checked_samples(const Model& model, const Function& compiled, const Samples& given,
                        const std::string& kind, std::span<const std::string> names) {
  const std::vector<Model::Value>& inputs = model.inputs();
  Samples samples;
  for (std::size_t n = 0; n < given.size(); ++n) {
    in_context(n < names.size() ? names[n] : text("{} {}", kind, n), [&] {
      if (given[n].size() != inputs.size())
        fail("it has {} arrays, but the model takes {}", given[n].size(), inputs.size());
      Function::Arguments whole;
      for (const Model::Value& declared : inputs) {
        whole.push_back(in_context(text("input \"{}\"", declared.name), [&] {
          return checked_argument(given[n][whole.size()], declared);
        }));
      }
      Int batches = batches_in(model, whole);
      if (batches > 1 && !inputs[0].shape->front().known() && !is_batch(compiled, whole, batches))
        batches = 1;
      for (Int b = 0; b < batches; ++b) {
        samples.push_back(pieces(whole, batches, b, 1));
        for (std::size_t i = 0; i < inputs.size(); ++i) expect_fit(samples.back()[i], inputs[i]);
      }
    });
  }
  return samples;
}

Samples results_on(const Function& function, const Samples& samples) {
  Samples results;
  std::ranges::transform(samples, std::back_inserter(results), function);
  return results;
}

std::vector<double> relative_errors(const Samples& actual, const Samples& expected) {
  std::vector<double> errors;
  for (std::size_t k = 0; !expected.empty() && k < expected[0].size(); ++k) {
    const bool is_real = is_float(expected[0][k].dtype());
    double difference = 0;
    double size = 0;
    for (std::size_t n = 0; n < expected.size(); ++n) {
      const Tensor got = actual[n][k].astype(DType::float64);
      const Tensor wanted = expected[n][k].astype(DType::float64);
      const bool fits = got.shape() == wanted.shape();
      for (Int i = 0; i < wanted.size(); ++i) {
        const double b = wanted.values<double>()[i];
        const double a = fits ? got.values<double>()[i] : 0;
        if (std::isfinite(b)) size += is_real ? b * b : 1;
        if (a != b || !fits) difference += is_real ? (a - b) * (a - b) : 1;
      }
    }
    const double ratio = difference == 0 ? 0 : difference / size;
    errors.push_back(is_real ? std::sqrt(ratio) : ratio);
  }
  return errors;
}

std::array<double, 2> time_both(const Function& first, const Function& second,
                                const Function::Arguments& arguments) {
  using Clock = std::chrono::steady_clock;
  std::array<std::vector<double>, 2> times;
  const Clock::time_point enough = Clock::now() + std::chrono::seconds(1);
  while (times[0].size() < 3 || (times[0].size() < 30 && Clock::now() < enough)) {
    for (const std::size_t i : {0, 1}) {
      const Function& function = i == 0 ? first : second;
      function(arguments);  // brings its weights back into the caches
      const Clock::time_point start = Clock::now();
      function(arguments);
      times[i].push_back(std::chrono::duration<double>(Clock::now() - start).count());
    }
  }
  for (std::vector<double>& each : times) std::ranges::sort(each);
  return {times[0][times[0].size() / 2], times[1][times[1].size() / 2]};
}

}  // namespace faltung::quantizer
