#pragma once

#include <csignal>
#include <ctime>

namespace faltung::io {

/// A write past the limit on file size, or to a pipe that nobody reads, raises a signal that ends
/// the program. While this lives, such a write on this thread only fails.
class WriteSignalsHeld {
 public:
  WriteSignalsHeld() {
    pthread_sigmask(SIG_BLOCK, nullptr, &before_);
    sigemptyset(&held_);
    for (const int signal : {SIGXFSZ, SIGPIPE}) {
      if (sigismember(&before_, signal) == 0) sigaddset(&held_, signal);
    }
    pthread_sigmask(SIG_BLOCK, &held_, nullptr);
  }
  ~WriteSignalsHeld() {
    const timespec at_once{};
    while (sigtimedwait(&held_, nullptr, &at_once) > 0) {
    }
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
  }
  WriteSignalsHeld(const WriteSignalsHeld&) = delete;
  WriteSignalsHeld& operator=(const WriteSignalsHeld&) = delete;

 private:
  sigset_t before_{}, held_{};
};

}  // namespace faltung::io
