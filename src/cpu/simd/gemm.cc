// The GemmConfigs that add fused multiply-adds.
#include "cpu/simd/gemm.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/gemm.cc"
#include <hwy/foreach_target.h>
#include "cpu/simd/blocks-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace faltung::simd::HWY_NAMESPACE {
namespace {

/// A family of micro-kernels, as Blocks needs it.
template <class T, class Weight>
struct FmaKernels {
  using A = T;
  using B = Weight;
  using C = T;
  using Source = Packed<T, B>;
  static constexpr int kRows = kMostTileRows;
  static constexpr int kVectors = kMostTileVectors;

  /// The tiles that do most of the work are worth more code.
  template <int Rows, int Vectors>
  static constexpr bool kHot =
      kCurrentTarget && Rows >= kRows - (Vectors == kVectors ? 1 : 0) && std::is_same_v<B, float>;
  template <int Rows, int Vectors>
  static constexpr auto kKernel = &multiply_tiles<T, T, Source, Rows, Vectors, kHot<Rows, Vectors>>;
};

void pack_halves(const float* from, const float* scales, Half* to, Int rows, Int columns) {
  const hn::ScalableTag<float> d;
  const hn::Rebind<hwy::float16_t, decltype(d)> half;
  const hn::RebindToUnsigned<decltype(d)> words;
  for (Int i = 0; i < rows * columns; i += kLanes<float>) {
    // Targets without an instruction for this would truncate, so round to 11 bits first.
    const auto bits =
        hn::BitCast(words, hn::Div(hn::LoadU(d, from + i), hn::LoadU(d, scales + i % columns)));
    const auto rounded =
        hn::AndNot(hn::Set(words, 0x1fffU), hn::Add(bits, hn::Set(words, 0x1000U)));
    hn::StoreU(hn::DemoteTo(half, hn::BitCast(d, rounded)), half,
               reinterpret_cast<hwy::float16_t*>(to + i));
  }
}

GemmConfigs configs() {
  return {Blocks<FmaKernels<float, float>>::config("float32", nullptr),
          Blocks<FmaKernels<double, double>>::config("float64", nullptr),
          Blocks<FmaKernels<float, Half>>::config("float32 by float16", pack_halves)};
}

const char* this_target() { return hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace faltung::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faltung::simd {

HWY_EXPORT(configs);
HWY_EXPORT(this_target);

GemmConfigs gemm_configs() { return HWY_DYNAMIC_DISPATCH(configs)(); }

std::string target_name() { return HWY_DYNAMIC_DISPATCH(this_target)(); }

}  // namespace faltung::simd
#endif
