// What a convolution or a matrix product does with each output tile while it is in the cache.
#pragma once

#include "cpu/region.h"

namespace faltung::cpu {

/// A node's epilogue, ready to run. The micro-kernels add the bias and the residual and clamp, in
/// registers. Any other elementwise work is a program that runs over the tile once it is stored.
class NodeEpilogue {
 public:
  explicit NodeEpilogue(const Request& request)
      : fused_(epilogue_of(request.node)), pitch_(request.placement.pitch) {
    if (fused_.program) program_.emplace(PlacedRegion::of(request.node, request.placement).value());
    if (fused_.has_residual)
      residual_pitch_ = request.placement.pitch_of(fused_.residual_operand());
  }

  /// As in Kernel: the residual.
  std::vector<std::size_t> overwrites() const {
    return fused_.has_residual ? std::vector{fused_.residual_operand()}
                               : std::vector<std::size_t>();
  }
  /// As in Placement.
  Int pitch() const { return pitch_; }
  Int residual_pitch() const { return residual_pitch_; }

  template <class T>
  simd::Epilogue<T> in_registers(const Launch& launch) const {
    return {.bias = fused_.has_bias ? launch.in[2].as<const T>() : nullptr,
            .addend =
                fused_.has_residual ? launch.in[fused_.residual_operand()].as<const T>() : nullptr,
            .low = static_cast<T>(fused_.low),
            .high = static_cast<T>(fused_.high)};
  }

  Int scratch_bytes() const { return program_ ? program_->scratch_bytes() : 0; }

  /// Runs the program, if there is one. `for_each` calls its argument with the Runs of the tile.
  template <class F>
  void finish(const Launch& launch, Address scratch, const F& for_each) const {
    if (program_) program_->run(launch, scratch, for_each);
  }

 private:
  WithEpilogue fused_;
  Int pitch_, residual_pitch_ = 0;
  std::optional<RegionRunner> program_;
};

}  // namespace faltung::cpu
