// Stopping a long call between its steps.
#pragma once

#include <faltung/api.h>

#include <exception>
#include <functional>

namespace FALTUNG_API faltung {

/// Ends a call that was told to stop. Nothing went wrong, so it is not an Error.
class Interrupted : public std::exception {
 public:
  const char* what() const noexcept override { return "interrupted"; }
};

/// While it lives, this thread's calls and checks ask `should_stop` between their steps, and while
/// they compile. If that returns true, they throw Interrupted and change no parameter; its own
/// exceptions pass likewise. Only the innermost scope is asked, and one with an empty function
/// never stops anything.
class InterruptScope {
 public:
  explicit InterruptScope(std::function<bool()> should_stop);
  ~InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;

 private:
  std::function<bool()> should_stop_;
  const std::function<bool()>* outer_;
};

}  // namespace FALTUNG_API faltung
