// Masks as bits. One multiplication moves eight elements.
#include <cstring>

#include "cpu/kernels.h"

namespace faltung::cpu {
namespace {

constexpr std::uint64_t kEachByte = 0x0101010101010101;

/// Calls f(byte, elements) for each byte of a mask of `total` elements.
template <class F>
void for_each_byte(const Threads& threads, Int total, const F& f) {
  threads.for_runs(total / 8, 2, [&](Int begin, Int end) {
    for (Int i = begin; i < end; ++i) f(i, 8);
  });
  if (total % 8 > 0) f(total / 8, total % 8);
}

}  // namespace

Kernel pack_bits_kernel(const Request& request) {
  return {[threads = request.threads, total = count(request.node.inputs[0])](const Launch& launch) {
    const auto* mask = launch.in[0].as<const std::uint8_t>();
    auto* bits = launch.out.as<std::uint8_t>();
    for_each_byte(threads, total, [=](Int i, Int elements) {
      std::uint64_t bytes = 0;
      std::memcpy(&bytes, mask + 8 * i, elements);
      bits[i] = static_cast<std::uint8_t>(bytes * 0x0102040810204080U >> 56U);
    });
  }};
}

Kernel unpack_bits_kernel(const Request& request) {
  return {[threads = request.threads, total = product(request.shape())](const Launch& launch) {
    const auto* bits = launch.in[0].as<const std::uint8_t>();
    auto* mask = launch.out.as<std::uint8_t>();
    for_each_byte(threads, total, [=](Int i, Int elements) {
      const std::uint64_t own_bit = bits[i] * kEachByte & 0x8040201008040201U;
      const std::uint64_t bytes = (own_bit + 0x7f * kEachByte) >> 7U & kEachByte;
      std::memcpy(mask + 8 * i, &bytes, elements);
    });
  }};
}

}  // namespace faltung::cpu
