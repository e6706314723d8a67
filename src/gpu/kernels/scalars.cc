#include "gpu/kernels/scalars.h"

namespace faltung::gpu {
namespace {

/// The bodies of a function of a and b, which have the type T. U is the unsigned type in which
/// integers wrap. A body without a semicolon is an expression.
struct Bodies {
  std::string real;
  std::string integer{};
};

// Winitzki's approximation, good to 2e-3, and then Halley's steps, each of which cubes the error.
constexpr const char* kInverseErf = R"(
  const T y = fabs(a), log_tail = log1p(-y * y);
  const T mid = 4.330747f + log_tail / 2, rest = -log_tail / 0.147f, root = sqrt(mid * mid + rest);
  T x = sqrt(mid > 0 ? rest / (root + mid) : root - mid);
  for (int i = 0; i < sizeof(T) / 2; ++i) {
    const T miss = y < 0.5f ? erf(x) - y : (1 - y) - erfc(x);
    x -= miss / (((T)1.12837923f - (T)5.8635383e-8f) * exp(-x * x) + x * miss);
  }
  return y == 1 ? a / (1 - y) : copysign(x, a);)";

constexpr const char* kWholePower = R"(
  if (b < 0 && a != 1 && a != -1) return 0;
  U result = 1, base = a;
  for (U bits = b; bits != 0; bits >>= 1, base *= base) result *= (bits & 1) != 0 ? base : 1;
  return result;)";

// Rounding this once more gives what rounding the double itself would.
constexpr const char* kRoundedToOdd = R"(
FUNCTION float rounded_to_odd(double a) {
  const float nearest = a;
  return as_float((as_int(nearest) - (fabs(nearest) > fabs(a))) | (nearest != a));
})";

// Adding just under half a unit, and the last kept bit, rounds to nearest with ties to even.
constexpr const char* kBFloat16 = R"(
FUNCTION float from_bfloat16(u16 bits) { return as_float((u32)bits << 16); }
FUNCTION u16 to_bfloat16(float a) {
  const u32 bits = as_int(a);
  return (a != a ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
})";

/// In the names of a narrow float's conversions. The drivers define those of float16.
std::string half_name(DType dtype) { return dtype == DType::float16 ? "half" : to_string(dtype); }

/// Both have the `rest` of a division toward zero, and whether that rounded `up`.
Bodies division(std::string_view real, std::string_view integer) {
  constexpr std::string_view kUp = "const bool up = rest != 0 && (rest < 0) != (b < 0);";
  // Hardware may trap on x / 0 and on INT_MIN / -1. For those divisors, a * b is the quotient.
  return {text("const T rest = fmod(a, b); {} return {};", kUp, real),
          text("const T d = b == 0 || b == -1 ? 1 : b, rest = a % d; "
               "const U quotient = d == b ? (U)(a / d) : (U)a * (U)b; {} return {};",
               kUp, integer)};
}

Bodies bodies(Scalar op) {
  const auto both = [](const char* body) { return Bodies{body, body}; };
  switch (op) {
    case Scalar::negative: return {"-a", "0 - (U)a"};
    // Oclgrind cannot run what a compiler makes of the usual forms.
    case Scalar::abs: return {"fabs(a)", "(U)a * (U)((a > 0) - (a < 0))"};
    case Scalar::sign: return both("a > 0 ? 1 : a < 0 ? -1 : a");
    case Scalar::square: return {"a * a", "(U)a * (U)a"};
    case Scalar::relu: return both("a < 0 ? 0 : a");
    case Scalar::erfinv: return {kInverseErf};
    case Scalar::add: return {"a + b", "(U)a + (U)b"};
    case Scalar::subtract: return {"a - b", "(U)a - (U)b"};
    case Scalar::multiply: return {"a * b", "(U)a * (U)b"};
    case Scalar::floor_divide:
      return division("b == 0 ? a / b : rint((a - rest) / b) - up", "quotient - up");
    case Scalar::trunc_divide: return division("trunc(a / b)", "quotient");
    case Scalar::remainder:
      return division("up ? rest + b : copysign(rest, b)", "up ? rest + b : rest");
    case Scalar::fmod: return division("rest", "rest");
    case Scalar::power: return {"pow(a, b)", kWholePower};
    case Scalar::minimum: return both("a < b || a != a ? a : b");
    case Scalar::maximum: return both("a > b || a != a ? a : b");
    case Scalar::bitwise_and: return {"", "a & b"};
    case Scalar::equal: return both("a == b");
    case Scalar::not_equal: return both("a != b");
    case Scalar::less: return both("a < b");
    case Scalar::less_equal: return both("a <= b");
    default:
      if (rule(op).c.empty()) bug("a GPU has no {}", rule(op).name);
      // Integers meet only floor, ceil and round, which leave them as they are.
      return {std::string(rule(op).c), "a"};
  }
}

}  // namespace

std::string scalar_function(Source& k, Scalar op, DType dtype) {
  // On 0 and 1, only a sum leaves the range of bool.
  if (dtype == DType::boolean && op == Scalar::add) op = Scalar::maximum;
  const Bodies both = bodies(op);
  const std::string& body = is_float(dtype) ? both.real : both.integer;
  const std::string_view type = c_type(dtype);
  const std::string name = text("{}_{}", rule(op).name, type);
  k.define(text("FUNCTION {0} {1}({2} a, {2} b) {{\n  typedef {2} T; typedef {3} U;\n  {4}\n}}",
                is_comparison(op) ? "u8" : type, name, type, item_size(dtype) == 8 ? "u64" : "u32",
                body.ends_with(';') ? body : text("return {};", body)));
  return name;
}

std::string converted(Source& k, const std::string& value, DType from, DType to) {
  if (from == DType::bfloat16 || to == DType::bfloat16) k.define(kBFloat16);
  if (is_float(from) && !is_computed(from))
    return converted(k, text("from_{}({})", half_name(from), value), DType::float32, to);
  if (is_float(to) && !is_computed(to)) {
    if (from != DType::float64) return text("to_{}((float){})", half_name(to), value);
    k.define(kRoundedToOdd);
    return text("to_{}(rounded_to_odd({}))", half_name(to), value);
  }
  if (to == DType::boolean) return text("{} != 0", value);
  if (!is_float(from) || is_float(to)) return text("({}){}", c_type(to), value);
  k.define(text(R"(FUNCTION i64 whole_{0}({0} a) {{
  const i64 most = 0x7fffffffffffffff;
  const float limit = 9223372036854775808.0f;
  return a != a ? 0 : a >= limit ? most : a <= -limit ? -most - 1 : (i64)a;
}})",
                c_type(from)));
  const std::string whole = text("({})whole_{}({})", c_type(to), c_type(from), value);
  if (to != DType::uint64) return whole;
  return text("({0} >= 18446744073709551616.0f ? ~(u64)0 : {0} >= 0 ? (u64){0} : {1})", value,
              whole);
}

}  // namespace faltung::gpu
