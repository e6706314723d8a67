// The scalar operations that have no hand-vectorised loop: integers, float64 and rare functions.
// They are written apart from the reference's table on purpose, so that each checks the other.
#include <cmath>
#include <numbers>

#include "cpu/kernels.h"

namespace faltung::cpu {
namespace {

template <class T, class F>
void loop(const void* first, const void* second, const void* /*third*/, void* result, Int count) {
  using Result = std::conditional_t<std::is_same_v<decltype(F{}(T{}, T{})), bool>, bool, T>;
  const auto* a = static_cast<const T*>(first);
  const auto* b = static_cast<const T*>(second);
  for (Int i = 0; i < count; ++i)
    static_cast<Result*>(result)[i] = static_cast<Result>(F{}(a[i], b[i]));
}

#define FALTUNG_LOOP(op, value) \
  case Scalar::op:              \
    return loop<T, decltype([]([[maybe_unused]] T a, [[maybe_unused]] T b) { return value; })>;

/// The unsigned type in which T's arithmetic wraps.
template <class T>
auto bits(T value) {
  return static_cast<std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>>(value);
}

template <class T>
T quotient(T a, T b) {
  if (b == 0) return 0;
  return static_cast<T>(Int{b} == -1 ? 0 - bits(a) : bits(Int{a} / Int{b}));
}

template <class T>
T rest(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::fmod(a, b);
  } else {
    return b == 0 ? 0 : static_cast<T>(bits(a) - bits(quotient(a, b)) * bits(b));
  }
}

/// Whether rounding a / b toward zero rounded it up.
template <class T>
bool rounds_up(T a, T b) {
  const auto left = static_cast<double>(rest(a, b));
  return left != 0 && std::signbit(left) != std::signbit(static_cast<double>(b));
}

template <class T>
T whole_power(T base, T exponent) {
  if (Int{exponent} < 0)
    return Int{base} == -1 && (bits(exponent) & 1U) != 0 ? base : T(std::abs(double(base)) == 1);
  if (exponent == 0) return 1;
  const auto half = bits(whole_power<T>(base, static_cast<T>(exponent / 2)));
  return static_cast<T>(half * half * ((bits(exponent) & 1U) != 0 ? bits(base) : 1));
}

template <class T>
simd::Loop integer_loop(Scalar op) {
  switch (op) {
    FALTUNG_LOOP(negative, 0 - bits(a))
    FALTUNG_LOOP(abs, Int{a} < 0 ? 0 - bits(a) : bits(a))
    FALTUNG_LOOP(sign, int{a > 0} - int{Int{a} < 0})
    FALTUNG_LOOP(square, bits(a) * bits(a))
    FALTUNG_LOOP(relu, std::max<T>(a, 0))
    case Scalar::floor:
    case Scalar::ceil:
      FALTUNG_LOOP(round, a)
      FALTUNG_LOOP(add, bits(a) + bits(b))
      FALTUNG_LOOP(subtract, bits(a) - bits(b))
      FALTUNG_LOOP(multiply, bits(a) * bits(b))
      FALTUNG_LOOP(trunc_divide, quotient(a, b))
      FALTUNG_LOOP(floor_divide, quotient(a, b) - int{rounds_up(a, b)})
      FALTUNG_LOOP(fmod, rest(a, b))
      FALTUNG_LOOP(remainder, rest(a, b) + (rounds_up(a, b) ? b : 0))
      FALTUNG_LOOP(power, whole_power(a, b))
      FALTUNG_LOOP(minimum, std::min(a, b))
      FALTUNG_LOOP(maximum, std::max(a, b))
      FALTUNG_LOOP(bitwise_and, bits(a) & bits(b))
      FALTUNG_LOOP(equal, a == b)
      FALTUNG_LOOP(not_equal, a != b)
      FALTUNG_LOOP(less, a < b)
      FALTUNG_LOOP(less_equal, a <= b)
    default: return nullptr;
  }
}

/// Winitzki's approximation, good to 2e-3, and then Halley's steps, each of which cubes the error.
template <class T>
T inverse_erf(T value) {
  using std::numbers::pi;
  const double y = std::abs(static_cast<double>(value));
  if (y == 1) return value * std::numeric_limits<T>::infinity();
  constexpr double kShape = 0.147;
  const double log_tail = std::log1p(-y * y);
  const double mid = 2 / (pi * kShape) + log_tail / 2;
  double x = std::sqrt(std::sqrt(mid * mid - log_tail / kShape) - mid);
  for (std::size_t i = 0; i < sizeof(T) / 2; ++i) {
    const double miss = y < 0.5 ? std::erf(x) - y : (1 - y) - std::erfc(x);
    x -= miss / (2 * std::numbers::inv_sqrtpi * std::exp(-x * x) + x * miss);
  }
  return std::copysign(static_cast<T>(x), value);
}

template <class T>
simd::Loop real_loop(Scalar op) {
  switch (op) {
    FALTUNG_LOOP(sign, a == 0 || std::isnan(a) ? a : std::copysign(T{1}, a))
    FALTUNG_LOOP(floor, std::floor(a))
    FALTUNG_LOOP(ceil, std::ceil(a))
    FALTUNG_LOOP(round, std::rint(a))
    FALTUNG_LOOP(exp, std::exp(a))
    FALTUNG_LOOP(expm1, std::expm1(a))
    FALTUNG_LOOP(log, std::log(a))
    FALTUNG_LOOP(log1p, std::log1p(a))
    FALTUNG_LOOP(sigmoid, (a < 0 ? std::exp(a) : 1) / (1 + std::exp(-std::abs(a))))
    FALTUNG_LOOP(softplus, a > 0 ? a + std::log1p(std::exp(-a)) : std::log1p(std::exp(a)))
    FALTUNG_LOOP(erf, std::erf(a))
    FALTUNG_LOOP(erfinv, inverse_erf(a))
    FALTUNG_LOOP(sin, std::sin(a))
    FALTUNG_LOOP(cos, std::cos(a))
    FALTUNG_LOOP(tan, std::tan(a))
    FALTUNG_LOOP(arcsin, std::asin(a))
    FALTUNG_LOOP(arccos, std::acos(a))
    FALTUNG_LOOP(arctan, std::atan(a))
    FALTUNG_LOOP(sinh, std::sinh(a))
    FALTUNG_LOOP(cosh, std::cosh(a))
    FALTUNG_LOOP(tanh, std::tanh(a))
    FALTUNG_LOOP(arcsinh, std::asinh(a))
    FALTUNG_LOOP(arccosh, std::acosh(a))
    FALTUNG_LOOP(arctanh, std::atanh(a))
    FALTUNG_LOOP(trunc_divide, std::trunc(a / b))
    FALTUNG_LOOP(floor_divide,
                 b == 0 ? a / b : std::rint((a - rest(a, b)) / b) - T(rounds_up(a, b)))
    FALTUNG_LOOP(fmod, rest(a, b))
    FALTUNG_LOOP(remainder, rounds_up(a, b) ? rest(a, b) + b : std::copysign(rest(a, b), b))
    FALTUNG_LOOP(power, std::pow(a, b))
    default: return nullptr;
  }
}
#undef FALTUNG_LOOP

}  // namespace

simd::Loop map_loop(Scalar op, DType dtype) {
  if (const simd::Loop vectorised = simd::map_loop(op, dtype)) return vectorised;
  const simd::Loop plain = with_number(dtype, [&]<class T>(T) -> simd::Loop {
    if constexpr (std::is_floating_point_v<T>) return real_loop<T>(op);
    // On 0 and 1, only a sum leaves the range of bool.
    if constexpr (std::is_same_v<T, bool>) {
      return integer_loop<std::uint8_t>(op == Scalar::add ? Scalar::maximum : op);
    } else if constexpr (std::is_integral_v<T>) {
      return integer_loop<T>(op);
    }
    return nullptr;
  });
  if (plain == nullptr) bug("the cpu device has no {} for {}", rule(op).name, dtype);
  return plain;
}

}  // namespace faltung::cpu
