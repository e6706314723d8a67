// The BFloat16GemmConfigs. They share the float32 micro-kernel, with a pair in the place of a
// float. The special instructions are written in assembly, as those of dot-inl.h are.
#include "cpu/simd/bfloat16_gemm.h"

#include <cstring>
#include <optional>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/bfloat16_gemm.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/blocks-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace faltung::simd::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::ScalableTag<std::uint32_t> kWords;
using Floats = hn::Vec<decltype(kFloats)>;
using Words = hn::Vec<decltype(kWords)>;

HWY_INLINE Words high_halves(Words v) { return hn::And(v, hn::Set(kWords, 0xffff0000U)); }

/// The plain twins of the instructions below.
struct Plain {
  /// Rounds into the high half of each lane. The low half is left with any bits.
  HWY_INLINE static Words round(Floats v) {
    const Words bits = hn::BitCast(kWords, v);
    const Words odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kWords, 1U));
    const Words rounded = hn::Add(hn::Add(bits, odd), hn::Set(kWords, 0x7fffU));
    return hn::IfThenElse(hn::RebindMask(kWords, hn::IsNaN(v)),
                          hn::Or(bits, hn::Set(kWords, 0x400000U)), rounded);
  }
  HWY_INLINE static void store_rounded(Floats v, BFloat16* to, Int count) {
    const hn::Rebind<std::uint16_t, decltype(kWords)> halves;
    const auto values =
        hn::BitCast(hn::RebindToSigned<decltype(kWords)>(), hn::ShiftRight<16>(round(v)));
    std::uint16_t lanes[kLanes<float>];
    hn::StoreU(hn::DemoteTo(halves, values), halves, lanes);
    std::memcpy(to, lanes, count * sizeof(BFloat16));
  }
  HWY_INLINE static Words pair(Floats first, Floats second) {
    return hn::Or(hn::ShiftRight<16>(round(first)), high_halves(round(second)));
  }
  HWY_INLINE static Floats add(Floats sums, Floats a, Floats b) {
    const auto second = [](Floats v) FALTUNG_INLINE {
      return hn::BitCast(kFloats, high_halves(hn::BitCast(kWords, v)));
    };
    const auto first = [](Floats v) FALTUNG_INLINE {
      return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::BitCast(kWords, v)));
    };
    return hn::MulAdd(first(a), first(b), hn::MulAdd(second(a), second(b), sums));
  }
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
struct Native {
  static constexpr const char* kName = "bfloat16, AVX-512 BF16";
  /// Nothing if the CPU lacks it. Intel's vector units take four times as long as AMD's.
  static std::optional<double> cost() {
    unsigned a = 0, b = 0, c = 0, d = 0;
    __get_cpuid_count(7, 1, &a, &b, &c, &d);
    if ((a & bit_AVX512BF16) == 0) return {};
    __get_cpuid(0, &a, &b, &c, &d);
    return b == signature_AMD_ebx ? 1 : 4;
  }
  HWY_INLINE static __m256i round(Floats v) {
    __m256i halves;
    asm("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(v.raw));
    return halves;
  }
  HWY_INLINE static void store_rounded(Floats v, BFloat16* to, Int count) {
    _mm256_mask_storeu_epi16(to, _bzhi_u32(0xffff, count), round(v));
  }
  HWY_INLINE static Words pair(Floats first, Floats second) {
    const hn::ScalableTag<std::uint16_t> halves;
    const auto lanes = hn::Iota(halves, 0);
    const auto order =
        hn::Or(hn::ShiftRight<1>(lanes), hn::ShiftLeft<4>(hn::And(lanes, hn::Set(halves, 1))));
    __m512i both;
    asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(first.raw), "v"(second.raw));
    return {_mm512_permutexvar_epi16(order.raw, both)};
  }
  HWY_INLINE static Floats add(Floats sums, Floats a, Floats b) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums.raw) : "v"(a.raw), "v"(b.raw));
    return sums;
  }
};
#elif HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON
/// BFDOT rounds its sums to odd, so their last bit may differ from the twin's.
struct Native : Plain {
  static constexpr const char* kName = "bfloat16, BFDOT";
  static std::optional<double> cost() {
    return (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0 ? std::optional(1.0) : std::nullopt;
  }
  HWY_INLINE static Floats add(Floats sums, Floats a, Floats b) {
    asm(".arch armv8.2-a+crypto+bf16\n\tbfdot %0.4s, %1.8h, %2.8h"
        : "+w"(sums.raw)
        : "w"(a.raw), "w"(b.raw));
    return sums;
  }
};
#endif

template <class Instructions>
struct PairKernels {
  using A = BFloat16Pair;
  using B = BFloat16Pair;
  using C = float;
  using Source = Packed<C, B, Instructions>;
  // The twin is for tests, where small tiles save code.
  static constexpr bool kIsTwin = std::is_same_v<Instructions, Plain>;
  static constexpr int kRows = kIsTwin ? 2 : kMostTileRows;
  static constexpr int kVectors = kMostTileVectors;
  template <int Rows, int Vectors>
  static constexpr auto kKernel =
      &multiply_tiles<A, C, Source, Rows, Vectors,
                      !kIsTwin && Rows >= kRows - (Vectors == kVectors ? 1 : 0)>;

  static void round(const float* from, BFloat16* to, Int count) {
    for_each_part(count, [&](Int i, Int lanes) FALTUNG_INLINE {
      Instructions::store_rounded(load_first(kFloats, from + i, lanes), to + i, lanes);
    });
  }

  static void pair(const float* first, const float* second, BFloat16Pair* to, Int count) {
    for_each_part(count, [&](Int i, Int lanes) FALTUNG_INLINE {
      const Floats high =
          second != nullptr ? load_first(kFloats, second + i, lanes) : hn::Zero(kFloats);
      const Words pairs = Instructions::pair(load_first(kFloats, first + i, lanes), high);
      store_first(hn::BitCast(kFloats, pairs), kFloats, reinterpret_cast<float*>(to + i), lanes);
    });
  }

  static BFloat16GemmConfig config(const char* name, double cost) {
    return {Blocks<PairKernels>::config(name, nullptr), cost, round, pair};
  }
};

std::vector<BFloat16GemmConfig> bfloat16_configs() {
  // The twin stands in for the fastest instruction, so that the same layers choose it.
  std::vector all = {PairKernels<Plain>::config("bfloat16, plain", 1)};
#if (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3) || (HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON)
  static const std::optional<double> cost = Native::cost();
  if (cost) all.push_back(PairKernels<Native>::config(Native::kName, *cost));
#endif
  return all;
}

}  // namespace
}  // namespace faltung::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faltung::simd {

HWY_EXPORT(bfloat16_configs);

std::vector<BFloat16GemmConfig> bfloat16_gemm_configs() {
  return HWY_DYNAMIC_DISPATCH(bfloat16_configs)();
}

}  // namespace faltung::simd
#endif
