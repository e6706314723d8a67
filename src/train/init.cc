#include "train/init.h"

#include <faltung/array.h>
#include <faltung/function.h>

#include <atomic>
#include <cmath>

#include "graph/check.h"

namespace faltung::train {
namespace {

Random given_or_next(const std::optional<Random>& rng) {
  // Far from the seeds that people choose, so that a layer does not repeat one of their streams.
  static std::atomic<std::uint64_t> next_seed = 0x9e3779b97f4a7c15;
  return rng ? *rng : Random(next_seed++);
}

std::vector<Tensor> draw(const std::vector<Expr>& values) {
  return function({}, values, {.threads = 1})({});
}

}  // namespace

Weights initial_weights(const Extents& shape, std::int64_t outputs, nn::Init init,
                        const std::optional<Random>& rng) {
  const Shape sizes = to_shape(shape);
  const auto count = static_cast<double>(element_count(sizes).value());
  const double fan_in = count / shape[0];
  const double fan_out = count / shape[1];
  const Random source = given_or_next(rng);
  const auto normal = [&](double variance) { return source.normal(sizes, 0, std::sqrt(variance)); };
  const auto uniform = [&](const Shape& of, double variance) {
    return source.uniform(of, -std::sqrt(3 * variance), std::sqrt(3 * variance));
  };

  Expr weight = zeros(sizes);
  Expr bias = zeros({outputs});
  switch (init) {
    case nn::Init::standard:
      weight = uniform(sizes, 1 / (3 * fan_in));
      bias = uniform({outputs}, 1 / (3 * fan_in));
      break;
    case nn::Init::kaiming_normal: weight = normal(2 / fan_in); break;
    case nn::Init::kaiming_uniform: weight = uniform(sizes, 2 / fan_in); break;
    case nn::Init::xavier_normal: weight = normal(2 / (fan_in + fan_out)); break;
    case nn::Init::xavier_uniform: weight = uniform(sizes, 2 / (fan_in + fan_out)); break;
    case nn::Init::zeros: break;
  }
  const std::vector<Tensor> drawn = draw({weight, bias});
  return {drawn[0], drawn[1]};
}

Tensor normal_values(const Extents& shape, const std::optional<Random>& rng) {
  return draw({given_or_next(rng).normal(to_shape(shape), 0, 1)})[0];
}

Tensor uniform_values(const Extents& shape, double bound, const std::optional<Random>& rng) {
  return draw({given_or_next(rng).uniform(to_shape(shape), -bound, bound)})[0];
}

std::int64_t positive(std::int64_t value, const char* what) {
  if (value < 1) fail<ShapeError>("{} is {}, but must be at least 1", what, value);
  return value;
}

std::uint64_t initial_seed(const std::optional<Random>& rng) {
  // A uniform number holds 24 random bits.
  const Tensor drawn = draw({given_or_next(rng).uniform({2}, 0, 0x1p24).astype(DType::int64)})[0];
  const auto halves = drawn.values<std::int64_t>();
  return halves[0] * 0x1000000 + halves[1];
}

}  // namespace faltung::train
