// `fma_peak THREADS` prints the GFLOP/s of float32 multiply-adds that touch no memory.
#include <algorithm>
#include <array>
#include <chrono>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "fma_peak.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace bench::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Enough to hide the latency: 4 or 5 cycles on x86's two units, 4 on up to four of Arm's.
constexpr int kChains = HWY_ARCH_ARM ? 24 : 12;
constexpr int kSteps = 1 << 21;

/// Runs independent chains of multiply-adds, and returns the number of operations.
double burst() {
  const hn::ScalableTag<float> d;
  // The compiler can neither fold what is read from here nor drop what is written.
  volatile float opaque = 0.5F;
  const auto factor = hn::Set(d, opaque);
  std::array<hn::Vec<decltype(d)>, kChains> chains;
  for (auto& chain : chains) chain = hn::Set(d, opaque);
  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 24
    for (auto& chain : chains) chain = hn::MulAdd(factor, factor, chain);
  }
  for (const auto& chain : chains) opaque = hn::GetLane(chain);
  return 2.0 * kSteps * kChains * static_cast<double>(hn::Lanes(d));
}

}  // namespace bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bench {

HWY_EXPORT(burst);

/// The best of many bursts of about 4 ms, since a busy host can only slow one down.
double peak_gflops(int threads) {
  const double flops = threads * HWY_DYNAMIC_DISPATCH(burst)();
  double best = 0;
  for (int attempt = 0; attempt < 200; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    {
      std::vector<std::jthread> others(threads - 1);
      for (std::jthread& other : others) other = std::jthread(HWY_DYNAMIC_DISPATCH(burst));
      HWY_DYNAMIC_DISPATCH(burst)();
    }
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    best = std::max(best, flops / took.count() / 1e9);
  }
  return best;
}

}  // namespace bench

int main(int argc, char** argv) {
  std::cout << bench::peak_gflops(argc > 1 ? std::stoi(argv[1]) : 1) << '\n';
}
#endif
