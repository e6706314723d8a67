// The instructions that multiply narrow integers and add the products to 32-bit lanes. Each has a
// plain twin with the same result. The special ones are written in assembly, because the compiler
// would otherwise need a whole further target for each.
#if defined(FALTUNG_SIMD_DOT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FALTUNG_SIMD_DOT_INL_H
#undef FALTUNG_SIMD_DOT_INL_H
#else
#define FALTUNG_SIMD_DOT_INL_H
#endif

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace faltung::simd::HWY_NAMESPACE {

using Sums = hn::Vec<hn::ScalableTag<std::int32_t>>;

/// The plain twin, for lanes that hold elements of A, and signed ones of the same size.
template <class A>
HWY_NOINLINE Sums plain_dot(Sums sums, Sums a, Sums b) {
  constexpr int kGroup = 4 / sizeof(A);
  constexpr Int kCount = kLanes<std::int32_t>;
  const hn::ScalableTag<std::int32_t> d;
  std::int32_t lanes[3][kCount];
  hn::StoreU(sums, d, lanes[0]);
  hn::StoreU(a, d, lanes[1]);
  hn::StoreU(b, d, lanes[2]);
  A left[kCount * kGroup];
  std::make_signed_t<A> right[kCount * kGroup];
  hwy::CopyBytes<sizeof left>(lanes[1], left);
  hwy::CopyBytes<sizeof right>(lanes[2], right);
  for (Int i = 0; i < kCount * kGroup; ++i) {
    std::int32_t& sum = lanes[0][i / kGroup];
    sum = static_cast<std::int32_t>(Int{sum} + Int{left[i]} * right[i]);
  }
  return hn::LoadU(d, lanes[0]);
}

/// Pairs of int16, with the instructions that every CPU of this target has.
HWY_INLINE Sums dot_words(Sums sums, Sums a, Sums b) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  // As intrinsics, GCC would multiply ahead and run out of registers.
  Sums products;
  asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
      : "+v"(sums.raw), "=&v"(products.raw)
      : "v"(b.raw), "vm"(a.raw));
  return sums;
#elif HWY_ARCH_X86 && HWY_TARGET == HWY_SSE4
  return hn::Add(sums, Sums{_mm_madd_epi16(a.raw, b.raw)});
#elif HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON
  const int16x8_t left = vreinterpretq_s16_s32(a.raw);
  const int16x8_t right = vreinterpretq_s16_s32(b.raw);
  const int32x4_t low = vmull_s16(vget_low_s16(left), vget_low_s16(right));
  return hn::Add(sums, Sums(vpaddq_s32(low, vmull_high_s16(left, right))));
#else
  return plain_dot<std::int16_t>(sums, a, b);
#endif
}

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
/// Four uint8 of a, by four int8 of b. It adds each pair of products in 16 bits, which is exact
/// only because the two bytes of a in each pair add up to at most 255: see ByteLoops::limit_pairs.
HWY_INLINE Sums dot_limited_pairs(Sums sums, Sums a, Sums b) {
  // They stay in memory, since a tile has no register to spare.
  alignas(64) static constexpr auto kOnes = [] {
    std::array<std::int16_t, 2 * kLanes<std::int32_t>> ones{};
    ones.fill(1);
    return ones;
  }();
  Sums products;
  asm("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
      : "+v"(sums.raw), "=&v"(products.raw)
      : "v"(a.raw), "v"(b.raw), "m"(kOnes));
  return sums;
}

// Without AVX-512, the same instructions have another encoding and are called AVX-VNNI.
#undef FALTUNG_VNNI
#if HWY_TARGET <= HWY_AVX3
#define FALTUNG_VNNI(name) name " %2, %1, %0"
#else
#define FALTUNG_VNNI(name) "%{vex%} " name " %2, %1, %0"
#endif

inline bool has_vnni() {
  unsigned a = 0, b = 0, c = 0, d = 0;
  const bool is_wide = HWY_TARGET <= HWY_AVX3;
  __get_cpuid_count(7, is_wide ? 0 : 1, &a, &b, &c, &d);
  return (is_wide ? c & bit_AVX512VNNI : a & bit_AVXVNNI) != 0;
}

/// Four uint8 of a, by four int8 of b.
HWY_INLINE Sums vnni_bytes(Sums sums, Sums a, Sums b) {
  asm(FALTUNG_VNNI("vpdpbusd") : "+v"(sums.raw) : "v"(a.raw), "v"(b.raw));
  return sums;
}

HWY_INLINE Sums vnni_words(Sums sums, Sums a, Sums b) {
  asm(FALTUNG_VNNI("vpdpwssd") : "+v"(sums.raw) : "v"(b.raw), "vm"(a.raw));
  return sums;
}
#endif

#if HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON
inline bool has_sdot() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }

/// Four int8 by four int8.
HWY_INLINE Sums sdot_bytes(Sums sums, Sums a, Sums b) {
  asm(".arch armv8.2-a+crypto+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
      : "+w"(sums.raw)
      : "w"(a.raw), "w"(b.raw));
  return sums;
}
#endif

}  // namespace faltung::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
