#include "functions/random.h"

#include <faltung/array.h>
#include <faltung/elementwise.h>

#include <atomic>
#include <numbers>

#include "functions/promote.h"
#include "ops/annotations.h"
#include "ops/philox.h"

namespace faltung {

struct Random::Impl {
  Parameter state;
  /// The state, as a value whose every reader also advances it.
  Expr advancing;
  /// Each expression has a stream of its own, numbered in the order in which they were made.
  std::atomic<Int> streams = 0;

  Expr unit(const Shape& shape) { return make(Philox{streams++, shape}, {advancing}); }

  /// A standard normal restricted to the central `mass`, by inverting its distribution function.
  Expr central_normal(const Shape& shape, double mass, DType dtype) {
    // Exact in float32, symmetric about 0, and never -1 or 1.
    const Expr centered = (2 * unit(shape) - 1 + 0x1p-24).astype(compute_type(dtype));
    return std::numbers::sqrt2 * erfinv(centered * mass);
  }
};

namespace {

Expr like(const Operand& value, const Expr& draw) {
  return broadcast_to(to_expr(value, draw.dtype()), draw.shape());
}

DType require_float(DType dtype) {
  if (!is_float(dtype)) fail("the type is {}, but must be a float type", dtype);
  return dtype;
}

}  // namespace

Random::Random(std::uint64_t seed, std::string name) : impl_(std::make_shared<Impl>()) {
  const Parameter state =
      parameter(Tensor::from<Int>({static_cast<Int>(seed), 0}, {2}), std::move(name));
  impl_->state = state;
  impl_->advancing = make(WithUpdate{}, {state, state, state + Tensor::from<Int>({0, 1}, {2})});
}

Random from_stream(const Random& source, std::int64_t first) {
  Random result = source;
  result.impl_ = std::make_shared<Random::Impl>();
  result.impl_->state = source.impl_->state;
  result.impl_->advancing = source.impl_->advancing;
  result.impl_->streams = first;
  return result;
}

Parameter Random::state() const { return impl_->state; }

std::int64_t Random::streams() const { return impl_->streams; }
void Random::set_streams(std::int64_t streams) const { impl_->streams = streams; }

Expr Random::uniform(const Shape& shape, const Operand& low, const Operand& high,
                     DType dtype) const {
  return in_context("uniform", [&] {
    const Expr u = impl_->unit(shape).astype(compute_type(require_float(dtype)));
    return (like(low, u) + u * (like(high, u) - like(low, u))).astype(dtype);
  });
}

Expr Random::normal(const Shape& shape, const Operand& mean, const Operand& std,
                    DType dtype) const {
  return in_context("normal", [&] {
    const Expr z = impl_->central_normal(shape, 1, require_float(dtype));
    return (like(mean, z) + z * like(std, z)).astype(dtype);
  });
}

Expr Random::truncated_normal(const Shape& shape, const Operand& mean, const Operand& std,
                              DType dtype) const {
  return in_context("truncated_normal", [&] {
    const double mass = std::erf(std::numbers::sqrt2);
    const Expr z = clip(impl_->central_normal(shape, mass, require_float(dtype)), -2, 2);
    return (like(mean, z) + z * like(std, z)).astype(dtype);
  });
}

Expr Random::bernoulli(const Shape& shape, const Operand& p, DType dtype) const {
  return in_context("bernoulli", [&] {
    const Expr u = impl_->unit(shape);
    return less(u, like(p, u)).astype(dtype);
  });
}

Expr dropout(const Expr& x, double p, const Random& rng) {
  if (!(p >= 0 && p < 1)) fail("dropout: p is {}, but must be at least 0 and below 1", p);
  return p == 0 ? x : where(less(rng.uniform(x.shape()), p), 0, x * (1 / (1 - p)));
}

}  // namespace faltung
