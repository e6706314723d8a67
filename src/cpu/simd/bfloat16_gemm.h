// Products of bfloat16 operands, with float32 sums.
#pragma once

#include <vector>

#include "cpu/simd/gemm.h"

namespace faltung::simd {

/// Two neighbouring terms of a sum, which one lane multiplies at once. The first is the low half.
struct BFloat16Pair {
  std::uint32_t bits;
};

struct BFloat16GemmConfig : GemmConfig<BFloat16Pair, BFloat16Pair, float> {
  /// The time for one vector of pairs, with that of a float32 multiply-add as 1.
  double cost;
  // These round to nearest, ties to even. A subnormal number may become 0.
  /// `count` elements that lie side by side.
  void (*round)(const float* from, BFloat16* to, Int count);
  /// to[i] is first[i] and second[i], or 0 if `second` is null. `to` may be `first`.
  void (*pair)(const float* first, const float* second, BFloat16Pair* to, Int count);
};

/// The plain twin, which any CPU can run, and after it the CPU's own instruction if it has one.
std::vector<BFloat16GemmConfig> bfloat16_gemm_configs();

}  // namespace faltung::simd
