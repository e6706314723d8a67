#include "cpu/workers.h"

#include "graph/check.h"

namespace faltung::cpu {
namespace {

/// Whether `done` came true within some milliseconds, which outlasts most gaps between loops.
template <class Done>
bool spin_until(const Done& done, int bursts = 256) {
  // A pause takes 10 to 50 ns. Between bursts, a thread that needs this core may have it.
  constexpr int kPauses = 2048;
  for (int burst = 0; burst < bursts; ++burst) {
    for (int i = 0; i < kPauses; ++i) {
      if (done()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#else
      asm volatile("isb");
#endif
    }
    std::this_thread::yield();
  }
  return false;
}

}  // namespace

Workers::Workers(int count) {
  threads_.reserve(count);
  try {
    for (int i = 1; i < count; ++i) threads_.emplace_back([this, i] { serve(i); });
  } catch (const std::exception& error) {
    stop();
    fail<DeviceError>("cpu: cannot start {} threads: {}", count, error.what());
  }
}

Workers::~Workers() { stop(); }

void Workers::stop() {
  stopping_ = true;
  announce();
  for (std::thread& thread : threads_) thread.join();
}

void Workers::announce() {
  ++round_;
  if (sleepers_ > 0) round_.notify_all();
}

void Workers::run(const std::function<void(int)>& job) {
  job_ = &job;
  inside_ += kOpen;
  if (resting_) resting_ = false;
  announce();
  job(0);
  inside_ -= kOpen;
  while (!spin_until([&] { return inside_ == 0; })) continue;
}

void Workers::serve(int number) {
  for (std::uint32_t seen = 0;;) {
    spin_until([&] { return round_ != seen || resting_; });
    // Waking takes about as long as this, so it pays to wait in case another call follows.
    constexpr int kLingering = 3;
    spin_until([&] { return round_ != seen; }, kLingering);
    if (round_ == seen) {
      ++sleepers_;
      round_.wait(seen);
      --sleepers_;
    }
    seen = round_;
    if (stopping_) return;
    if (++inside_ > kOpen) (*job_)(number);
    --inside_;
  }
}

}  // namespace faltung::cpu
