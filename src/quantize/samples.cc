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

void expect_fit(const Tensor& value, const Model::Value& declared) {
  const auto agree = [](Int size, const Size& wanted) { return !wanted.known() || wanted == size; };
  if (declared.shape && !std::ranges::equal(value.shape(), *declared.shape, agree)) {
    fail<ShapeError>("input \"{}\" has the shape {}, but the model takes {}", declared.name,
                     value.shape(), *declared.shape);
  }
}

}  // namespace

Samples checked_samples(const Model& model, const Samples& given, const std::string& kind,
                        std::span<const std::string> names) {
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
      const Int batches = batches_in(model, whole);
      for (Int b = 0; b < batches; ++b) {
        Function::Arguments& sample = samples.emplace_back();
        for (const Tensor& value : whole) {
          Extents shape = value.shape();
          if (batches > 1) shape[0] /= batches;
          sample.push_back(value.part(b * product(shape), shape));
          expect_fit(sample.back(), inputs[sample.size() - 1]);
        }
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
