// Loops over contiguous runs of elements.
#include <algorithm>
#include <cmath>

#include "cpu/simd/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/loops.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace faltung::simd::HWY_NAMESPACE {
namespace {

template <class T, class F>
void vector_loop(const void* first, const void* second, const void* /*third*/, void* result,
                 Int count) {
  const hn::ScalableTag<T> d;
  const auto* a = static_cast<const T*>(first);
  const auto* b = static_cast<const T*>(second);
  auto* y = static_cast<T*>(result);
  Int i = 0;
#pragma GCC unroll 2
  for (; i + kLanes<T> <= count; i += kLanes<T>) {
    hn::StoreU(F{}(d, hn::LoadU(d, a + i), hn::LoadU(d, b + i)), d, y + i);
  }
  if (i == count) return;
  // The last elements go through the same instructions, so a value's position never matters.
  T rest[2][kLanes<T>] = {};
  std::copy(a + i, a + count, rest[0]);
  std::copy(b + i, b + count, rest[1]);
  hn::StoreU(F{}(d, hn::LoadU(d, rest[0]), hn::LoadU(d, rest[1])), d, rest[0]);
  std::copy_n(rest[0], count - i, y + i);
}

// The compiler vectorises the next two, whose types differ in width, better than we could by hand.
template <class T, class Compare>
void compare_loop(const void* first, const void* second, const void* /*third*/, void* result,
                  Int count) {
  const auto* a = static_cast<const T*>(first);
  const auto* b = static_cast<const T*>(second);
  for (Int i = 0; i < count; ++i) static_cast<bool*>(result)[i] = Compare{}(a[i], b[i]);
}

template <class Bits>
void select_loop(const void* condition, const void* first, const void* second, void* result,
                 Int count) {
  using Word [[gnu::may_alias]] = Bits;
  for (Int i = 0; i < count; ++i) {
    const Bits a = static_cast<const Word*>(first)[i];
    const Bits b = static_cast<const Word*>(second)[i];
    static_cast<Word*>(result)[i] = static_cast<const std::uint8_t*>(condition)[i] != 0 ? a : b;
  }
}

#define FALTUNG_LOOP(op, value)                                                        \
  case Scalar::op: {                                                                   \
    struct Apply {                                                                     \
      HWY_INLINE V operator()([[maybe_unused]] D d, V a, [[maybe_unused]] V b) const { \
        return value;                                                                  \
      }                                                                                \
    };                                                                                 \
    return vector_loop<T, Apply>;                                                      \
  }

template <class T>
Loop arithmetic_loop(Scalar op) {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  switch (op) {
    FALTUNG_LOOP(negative, hn::Neg(a))
    FALTUNG_LOOP(abs, hn::Abs(a))
    FALTUNG_LOOP(square, hn::Mul(a, a))
    FALTUNG_LOOP(relu, hn::IfThenZeroElse(hn::Lt(a, hn::Zero(d)), a))
    FALTUNG_LOOP(sqrt, hn::Sqrt(a))
    FALTUNG_LOOP(add, hn::Add(a, b))
    FALTUNG_LOOP(subtract, hn::Sub(a, b))
    FALTUNG_LOOP(multiply, hn::Mul(a, b))
    FALTUNG_LOOP(divide, hn::Div(a, b))
    FALTUNG_LOOP(minimum, minimum(a, b))
    FALTUNG_LOOP(maximum, maximum(a, b))
    case Scalar::equal: return compare_loop<T, std::equal_to<>>;
    case Scalar::not_equal: return compare_loop<T, std::not_equal_to<>>;
    case Scalar::less: return compare_loop<T, std::less<>>;
    case Scalar::less_equal: return compare_loop<T, std::less_equal<>>;
    default: return nullptr;
  }
}

Loop float_loop(Scalar op) {
  using T = float;
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  switch (op) {
    FALTUNG_LOOP(exp, exp(d, a))
    FALTUNG_LOOP(log, log(d, a))
    FALTUNG_LOOP(log1p, log1p(d, a))
    FALTUNG_LOOP(sigmoid, sigmoid(d, a))
    FALTUNG_LOOP(softplus, softplus(d, a))
    FALTUNG_LOOP(tanh, tanh(d, a))
    FALTUNG_LOOP(erf, erf(d, a))
    FALTUNG_LOOP(erfinv, erfinv(d, a))
    default: return arithmetic_loop<T>(op);
  }
}
#undef FALTUNG_LOOP

Loop find_map(Scalar op, DType dtype) {
  if (dtype == DType::float32) return float_loop(op);
  return dtype == DType::float64 ? arithmetic_loop<double>(op) : nullptr;
}

Loop find_where(Int item_size) {
  if (item_size == 1) return select_loop<std::uint8_t>;
  if (item_size == 2) return select_loop<std::uint16_t>;
  return item_size == 4 ? select_loop<std::uint32_t> : select_loop<std::uint64_t>;
}

void blend(const float* x, const Int* starts, const float* weights, Int taps, float* y, Int count) {
  const hn::ScalableTag<float> d;
  const auto along_row = [&](const auto& value) FALTUNG_INLINE {
    for_each_part(count, [&](Int i, Int lanes) FALTUNG_INLINE {
      const auto load = [&](Int start)
                            FALTUNG_INLINE { return load_first(d, x + start + i, lanes); };
      store_first(value(load), d, y + i, lanes);
    });
  };
  if (taps == 0) return void(std::fill_n(y, count, 0.0F));
  const Int first = starts[0];
  if (weights == nullptr)
    return along_row([&](const auto& load) FALTUNG_INLINE { return load(first); });
  const auto a = hn::Set(d, weights[0]);
  if (taps == 1)
    return along_row([&](const auto& load) FALTUNG_INLINE { return hn::Mul(load(first), a); });
  const Int second = starts[1];
  const auto b = hn::Set(d, weights[1]);
  along_row([&](const auto& load) FALTUNG_INLINE {
    auto sum = hn::MulAdd(load(second), b, hn::Mul(load(first), a));
    for (Int t = 2; t < taps; ++t) sum = hn::MulAdd(load(starts[t]), hn::Set(d, weights[t]), sum);
    return sum;
  });
}

template <class T>
void route(const void* const* xs, void* const* dxs, Int taps, const void* maxima,
           const void* gradient, Int count) {
  for_each_vector<T>(count, [&](auto d, Int i) FALTUNG_INLINE {
    const auto y = load(d, static_cast<const T*>(maxima) + i);
    auto g = load(d, static_cast<const T*>(gradient) + i);
    for (Int t = 0; t < taps; ++t) {
      T* dx = static_cast<T*>(dxs[t]) + i;
      const auto x = load(d, static_cast<const T*>(xs[t]) + i);
      const auto hit = hn::Or(hn::Eq(x, y), hn::IsNaN(x));
      store(hn::Add(load(d, dx), hn::IfThenElseZero(hit, g)), d, dx);
      g = hn::IfThenZeroElse(hit, g);
    }
  });
}

// The compiler vectorises this across blocks.
void uniform(std::array<std::uint32_t, 4> counter, std::uint64_t key, float* y, Int blocks) {
  using Word = std::uint32_t;
  for (Int i = 0; i < blocks; ++i) {
    Word c[4] = {counter[0] + static_cast<Word>(i), counter[1], counter[2], counter[3]};
#pragma GCC unroll 10
    for (Word round = 0; round < 10; ++round) {
      const std::uint64_t first = std::uint64_t{c[0]} * 0xD2511F53U;
      const std::uint64_t second = std::uint64_t{c[2]} * 0xCD9E8D57U;
      c[0] =
          static_cast<Word>(second >> 32U) ^ c[1] ^ (static_cast<Word>(key) + round * 0x9E3779B9U);
      c[1] = static_cast<Word>(second);
      c[2] = static_cast<Word>(first >> 32U) ^ c[3] ^
             (static_cast<Word>(key >> 32U) + round * 0xBB67AE85U);
      c[3] = static_cast<Word>(first);
    }
    for (int k = 0; k < 4; ++k)
      y[4 * i + k] = static_cast<float>(static_cast<int>(c[k] >> 8U)) * 0x1p-24F;
  }
}

Route find_route(DType dtype) { return dtype == DType::float64 ? route<double> : route<float>; }
Uniform find_uniform() { return uniform; }
Blend find_blend() { return blend; }

}  // namespace
}  // namespace faltung::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faltung::simd {

HWY_EXPORT(find_map);
HWY_EXPORT(find_where);
HWY_EXPORT(find_blend);
HWY_EXPORT(find_route);
HWY_EXPORT(find_uniform);

Loop map_loop(Scalar op, DType dtype) { return HWY_DYNAMIC_DISPATCH(find_map)(op, dtype); }
Loop where_loop(Int item_size) { return HWY_DYNAMIC_DISPATCH(find_where)(item_size); }
Route route_loop(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_route)(dtype); }
Uniform uniform_loop() { return HWY_DYNAMIC_DISPATCH(find_uniform)(); }
Blend blend_loop() { return HWY_DYNAMIC_DISPATCH(find_blend)(); }

}  // namespace faltung::simd
#endif
