// Working without the GIL.
#pragma once

#include <chrono>

#include "bind.h"

namespace faltung::python {

/// Notes which thread handles signals. The module calls it once.
void find_main_thread();

/// While it lives, Python's other threads run, and so do its signal handlers, between steps.
class Unlocked {
 public:
  Unlocked();
  ~Unlocked();
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

 private:
  /// Throws what a handler raises.
  void handle_signals();

  std::chrono::steady_clock::time_point next_look_;
  InterruptScope scope_;
  PyThreadState* state_;
};

template <class Work>
auto unlocked(const Work& work) {
  const Unlocked unlock;
  return work();
}

}  // namespace faltung::python
