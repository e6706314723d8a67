#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <thread>
#include <vector>

namespace faltung::cpu {

/// Threads that help one caller at a time. The caller never waits for a worker to arrive, so on a
/// busy machine it does the work itself.
class Workers {
 public:
  /// Starts the threads numbered from 1 to below `count`. The caller is number 0.
  explicit Workers(int count);
  ~Workers();
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;

  /// Calls job(0), while each worker that comes in time calls job(its number), perhaps twice. So
  /// any one call must finish the job. It must not throw.
  void run(const std::function<void(int)>& job);
  /// Lets them sleep soon, rather than spin in wait for the next job.
  void rest() { resting_ = true; }

 private:
  void serve(int number);
  void announce();
  void stop();

  static constexpr std::uint32_t kOpen = 1U << 31U;

  // Idle workers poll this cache line, and busy ones write the next.
  alignas(64) std::atomic<std::uint32_t> round_ = 0;
  std::atomic<bool> resting_ = true;
  std::atomic<bool> stopping_ = false;
  std::atomic<int> sleepers_ = 0;
  /// How many workers are inside, plus kOpen while they may take the job.
  alignas(64) std::atomic<std::uint32_t> inside_ = 0;
  const std::function<void(int)>* job_ = nullptr;
  std::vector<std::thread> threads_;
};

}  // namespace faltung::cpu
