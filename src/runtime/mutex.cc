#include "runtime/mutex.h"

#include <pthread.h>

#include <thread>

#include "graph/check.h"
#include "ops/interrupt.h"

namespace faltung {
namespace {

constexpr std::uint32_t kAwaited = 1;

// Threads have even numbers, in the order in which they first come here.
std::atomic<std::uint32_t> last_thread = 0;

std::uint32_t this_thread() {
  thread_local const std::uint32_t number = last_thread += 2;
  return number;
}

// Of the threads up to `last_before_fork`, only `forker` is in this process.
std::uint32_t last_before_fork = 0;
std::uint32_t forker = 0;
int forks = 0;

[[gnu::constructor]] void watch_forks() {
  pthread_atfork(nullptr, nullptr, [] {
    forker = this_thread();
    last_before_fork = last_thread;
    ++forks;
  });
}

bool is_gone(std::uint32_t thread) {
  return thread != 0 && thread <= last_before_fork && thread != forker;
}

}  // namespace

int fork_count() { return forks; }

bool Mutex::lock(bool interruptibly) {
  const std::uint32_t self = this_thread();
  for (std::uint32_t seen = 0;;) {
    const std::uint32_t holder = seen & ~kAwaited;
    if (holder == self) {
      fail(
          "a call is under way on this thread, and its builder or a signal handler cannot use "
          "that function or its weights");
    }
    if (holder == 0 || is_gone(holder)) {
      if (state_.compare_exchange_weak(seen, self)) return holder == 0;
    } else if (interruptibly && is_interruptible()) {
      check_interrupt();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      seen = 0;
    } else if (state_.compare_exchange_weak(seen, seen | kAwaited)) {
      state_.wait(seen | kAwaited);
      seen = 0;
    }
  }
}

void Mutex::unlock() {
  if ((state_.exchange(0) & kAwaited) != 0) state_.notify_all();
}

bool Mutex::is_abandoned() const { return is_gone(state_ & ~kAwaited); }

}  // namespace faltung
