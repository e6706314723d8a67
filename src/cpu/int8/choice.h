// How an IntegerProduct runs on the CPU, as plain data. Every choice gives the same integers.
#pragma once

#include "cpu/conv/output_tiles.h"
#include "cpu/kernels.h"
#include "cpu/simd/integer_gemm.h"

namespace faltung::cpu {

struct IntegerChoice {
  enum class Method : std::uint8_t { direct, depthwise, winograd_2, winograd_4 };
  Method method;
  simd::IntegerGemmConfig config;
  /// One for each phase of a transposed convolution, and otherwise one.
  std::vector<Tiling> tilings;
};

/// Each method with each config that suits it, the fastest first by the cost model.
std::vector<IntegerChoice> integer_choices(const Request& request);
Kernel integer_kernel(const Request& request, const IntegerChoice& choice);

}  // namespace faltung::cpu
