// What a convolution or a matrix product does with each output tile while it is in the cache.
#pragma once

#include "cpu/region.h"

namespace faltung::cpu {

/// A node's epilogue, ready to run. The micro-kernels add the bias and the residual and clamp, in
/// registers. Any other elementwise work is a program that runs over the tile once it is stored.
class NodeEpilogue {
 public:
  explicit NodeEpilogue(const Node& node) : fused_(epilogue_of(node)) {
    if (fused_.program) program_ = Program::of_epilogue(node);
  }

  /// The operand that is the residual.
  std::optional<std::size_t> residual() const {
    return fused_.has_residual ? std::optional(fused_.residual_operand()) : std::nullopt;
  }

  template <class T>
  simd::Epilogue<T> in_registers(const Launch& launch) const {
    return {.bias = fused_.has_bias ? launch.in[2].as<const T>() : nullptr,
            .addend =
                fused_.has_residual ? launch.in[fused_.residual_operand()].as<const T>() : nullptr,
            .low = static_cast<T>(fused_.low),
            .high = static_cast<T>(fused_.high)};
  }

  Int scratch_bytes() const { return program_.scratch_bytes(); }

  /// Runs the program, if there is one. `for_each_run` calls its argument for each Run of the tile.
  template <class F>
  void finish(const Launch& launch, Address scratch, const F& for_each_run) const {
    if (!fused_.program) return;
    const Strips strips(program_, launch, Scratch(scratch.as<std::byte>()));
    for_each_run([&](Run run) { strips.store(run); });
  }

 private:
  WithEpilogue fused_;
  Program program_;
};

}  // namespace faltung::cpu
