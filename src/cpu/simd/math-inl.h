// Functions of float32 vectors, within a few units in the last place over the whole range, and
// with the C library's results for NaN, infinities and arguments outside the domain. Highway's own
// cover a limited range, so these clamp the argument and patch the result.
#if defined(FALTUNG_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FALTUNG_SIMD_MATH_INL_H
#undef FALTUNG_SIMD_MATH_INL_H
#else
#define FALTUNG_SIMD_MATH_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include <array>
#include <numbers>

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace faltung::simd::HWY_NAMESPACE {

/// The polynomial with these coefficients, the constant first.
template <class D, class V, std::size_t N>
HWY_INLINE V polynomial(D d, V x, const std::array<float, N>& coefficients) {
  V sum = hn::Set(d, coefficients[N - 1]);
  for (std::size_t i = N - 1; i-- > 0;) sum = hn::MulAdd(sum, x, hn::Set(d, coefficients[i]));
  return sum;
}

template <class D, class V>
HWY_INLINE V exp(D d, V x) {
  // Past these bounds the result has already become 0 or overflowed.
  const V y = hn::Exp(d, clamp(x, hn::Set(d, -105.0F), hn::Set(d, 100.0F)));
  return hn::IfThenElse(hn::IsNaN(x), x, y);
}

/// The same for x <= 0, in half the instructions.
template <class D, class V>
HWY_INLINE V exp_of_negative(D d, V x) {
  // exp(x) = 2^n exp(r), where r = x - n log(2) is small. Adding 1.5 * 2^23 rounds x / log(2) to n
  // and leaves it in the lowest bits, here as the exponent field of 2^(n + 64). The polynomial, a
  // minimax fit, holds the other 2^-64, so that only the last product can be subnormal.
  constexpr float kRounder = 0x1.8p23F + 127 + 64;
  constexpr float kScale = 0x1p-64F;
  constexpr std::array kExp = {kScale,
                               0.999999707F * kScale,
                               0.499991492F * kScale,
                               0.166676366F * kScale,
                               0.0418979754F * kScale,
                               0.00829030615F * kScale};
  x = at_least(x, hn::Set(d, -105.0F));
  const V rounded = hn::MulAdd(x, hn::Set(d, std::numbers::log2e_v<float>), hn::Set(d, kRounder));
  const V n = hn::Sub(rounded, hn::Set(d, kRounder));
  // The first part of log(2) has few enough bits for an exact product.
  V r = hn::NegMulAdd(n, hn::Set(d, 0x1.62e4p-1F), x);
  r = hn::NegMulAdd(n, hn::Set(d, 0x1.7f7d1cp-20F), r);
  const auto power = hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<D>(), rounded));
  return hn::Mul(polynomial(d, r, kExp), hn::BitCast(d, power));
}

/// Patches a logarithm y whose argument, a, may be 0, negative, infinite or NaN.
template <class D, class V>
HWY_INLINE V patch_log(D d, V a, V y) {
  y = hn::IfThenElse(hn::Eq(a, hn::Inf(d)), a, y);
  y = hn::IfThenElse(hn::Eq(a, hn::Zero(d)), hn::Neg(hn::Inf(d)), y);
  return hn::IfThenElse(hn::Ge(a, hn::Zero(d)), y, hn::NaN(d));
}

template <class D, class V>
HWY_INLINE V log(D d, V x) {
  return patch_log(d, x, hn::Log(d, x));
}

template <class D, class V>
HWY_INLINE V log1p(D d, V x) {
  // The logarithm of the rounded sum, corrected by what the rounding lost.
  const V one = hn::Set(d, 1.0F);
  const V sum = hn::Add(x, one);
  const V lost = hn::Sub(x, hn::Sub(sum, one));
  return patch_log(d, sum, hn::Add(hn::Log(d, sum), hn::Div(lost, sum)));
}

template <class D, class V>
HWY_INLINE V sigmoid(D d, V x) {
  const V one = hn::Set(d, 1.0F);
  const V small = exp_of_negative(d, hn::Or(x, hn::SignBit(d)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, hn::Zero(d)), small, one), hn::Add(one, small));
}

template <class D, class V>
HWY_INLINE V softplus(D d, V x) {
  return hn::Add(maximum(x, hn::Zero(d)), log1p(d, exp(d, hn::Neg(hn::Abs(x)))));
}

template <class D, class V>
HWY_INLINE V tanh(D d, V x) {
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Tanh(d, x));
}

template <class D, class V>
HWY_INLINE V erf(D d, V x) {
  // Least-squares fits at Chebyshev nodes: erf(a) / a as a polynomial in a * a on [0, 1], and the
  // 16th root of erfc(a) as one in a - 1 on [1, 4]. Beyond 4, erf rounds to 1. Fitting erfc keeps
  // the digits of GELU's tail, where 1 + erf cancels.
  constexpr std::array kNear = {1.12837917F,    -0.376126269F,    0.112835975F,   -0.0268543295F,
                                0.00518931281F, -0.000801885897F, 7.88250029e-05F};
  constexpr std::array kFar = {0.890831172F,   -0.146929771F,    -0.0348230489F,  0.00475419173F,
                               0.00158362545F, -0.000301309017F, 1.90052944e-07F, 2.15325258e-06F};
  const V one = hn::Set(d, 1.0F);
  const V a = hn::Min(hn::Abs(x), hn::Set(d, 4.0F));
  const V near = hn::Mul(x, polynomial(d, hn::Mul(x, x), kNear));
  V rest = polynomial(d, hn::Sub(a, one), kFar);
  for (int i = 0; i < 3; ++i) rest = hn::Mul(rest, rest);
  const V far = hn::NegMulAdd(rest, rest, one);
  return hn::IfThenElse(hn::Ge(hn::Abs(x), one), hn::CopySignToAbs(far, x), near);
}

template <class D, class V>
HWY_INLINE V erfinv(D d, V x) {
  // With w = -log(1 - x * x), erfinv(x) / x is smooth in w below 5, and in sqrt(w) above (Giles's
  // form). These are least-squares fits in w - 2.5 and in sqrt(w) - 3.
  constexpr std::array kNear = {
      1.50140936F,      0.246640278F,     -0.00417738849F, -0.00125272523F, 0.000218345898F,
      -4.97306572e-06F, -3.46309651e-06F, 4.68265825e-07F, 2.3265116e-08F,  -8.94131067e-09F};
  constexpr std::array kFar = {2.8329768F,       1.00167493F,     0.00944532961F, -0.00763680305F,
                               0.00568672444F,   -0.00359918598F, 0.00148567289F, -5.45678492e-05F,
                               -0.000310084047F, 0.000114971702F};
  const V one = hn::Set(d, 1.0F);
  const V w = hn::Neg(log(d, hn::Mul(hn::Sub(one, x), hn::Add(one, x))));
  const V near = polynomial(d, hn::Sub(w, hn::Set(d, 2.5F)), kNear);
  const V far = polynomial(d, hn::Sub(hn::Sqrt(w), hn::Set(d, 3.0F)), kFar);
  const V ratio = hn::IfThenElse(hn::Lt(w, hn::Set(d, 5.0F)), near, far);
  return hn::Mul(x, hn::IfThenElse(hn::Eq(w, hn::Inf(d)), w, ratio));
}

}  // namespace faltung::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
