// How far a long job is, on standard error.
#pragma once

#include <chrono>
#include <string>

#include "command.h"

namespace faltung::cli {

using Clock = std::chrono::steady_clock;

/// A bar that is redrawn in place on a terminal. Elsewhere, a plain line now and then.
class Progress {
 public:
  /// For a run of `total` steps, of which `done` were taken before this process started.
  Progress(Int done, Int total);
  ~Progress() { clear(); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void show(Int done, const std::string& status);
  /// Takes the bar off the terminal, so that something else can be printed.
  void clear();
  /// "1:05 left", at the pace since the start.
  std::string time_left(Int done) const;

 private:
  Int first_, total_;
  bool terminal_;
  Clock::time_point start_ = Clock::now(), shown_ = start_;
  bool drawn_ = false;
};

}  // namespace faltung::cli
