#pragma once

#include "cpu/simd/kernels.h"
#include "passes/fused.h"
#include "runtime/device.h"

namespace faltung::cpu {

/// The micro-kernels' form of a node's epilogue, for one launch.
template <class T>
simd::Epilogue<T> epilogue_of(const WithEpilogue& fused, const Launch& launch) {
  return {.bias = fused.has_bias ? launch.in[2].as<const T>() : nullptr,
          .addend = fused.has_residual ? launch.in.back().as<const T>() : nullptr,
          .low = static_cast<T>(fused.low),
          .high = static_cast<T>(fused.high)};
}

}  // namespace faltung::cpu
