#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace faltung {

/// Rounds to nearest and traps nothing, whatever the caller had set, until it goes out of scope.
class FloatMode {
 public:
  explicit FloatMode(bool flush_subnormals = false) : saved_(read()) {
    write(kStandard | (flush_subnormals ? kFlush : 0));
  }
  ~FloatMode() { write(saved_); }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr unsigned kStandard = 0x1f80;  // MXCSR with every exception masked
  static constexpr unsigned kFlush = 0x8040;     // flush-to-zero and denormals-are-zero
  static unsigned read() { return _mm_getcsr(); }
  static void write(unsigned mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
  static constexpr unsigned kStandard = 0;
  static constexpr unsigned kFlush = 1U << 24U;  // FPCR.FZ
  // The flags have their own register, which goes in the upper half.
  static std::uint64_t read() {
    return std::uint64_t{__builtin_aarch64_get_fpsr()} << 32U | __builtin_aarch64_get_fpcr();
  }
  static void write(std::uint64_t mode) {
    __builtin_aarch64_set_fpcr(static_cast<unsigned>(mode));
    __builtin_aarch64_set_fpsr(static_cast<unsigned>(mode >> 32U));
  }
#else
#error "Faltung runs on x86-64 and AArch64"
#endif
  decltype(read()) saved_;
};

}  // namespace faltung
