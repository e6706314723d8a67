#pragma once

#include <array>

#include "graph/node.h"

namespace faltung {

/// (state): float32 numbers in [0, 1), each the top 24 bits of one word of Philox 4x32-10. The
/// state is int64 (seed, calls). The seed is the key, and element i comes from word i % 4 of the
/// counter (i / 4, stream, calls).
struct Philox {
  Int stream;
  Shape shape;

  static std::string name() { return "random"; }
  std::string attributes() const { return text("{}, stream {}", shape, stream); }
  Type infer(Operands /*in*/) const { return {DType::float32, shape}; }
  static constexpr auto along = no_map;
  static constexpr auto rounding = exact;
  void evaluate(const Node& node, Values in, Tensor& out) const;
};

/// The four words of the counter. 48 bits each for the block and the calls outlast any run.
inline std::array<std::uint32_t, 4> philox_counter(std::uint64_t block, std::uint64_t stream,
                                                   std::uint64_t calls) {
  return {static_cast<std::uint32_t>(block),
          static_cast<std::uint32_t>(block >> 32U | calls >> 32U << 16U),
          static_cast<std::uint32_t>(stream), static_cast<std::uint32_t>(calls)};
}

}  // namespace faltung
