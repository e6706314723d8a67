#include "ops/interrupt.h"

#include <utility>

#include "ops/variable.h"

namespace faltung {
namespace {

thread_local const std::function<bool()>* innermost = nullptr;
/// Since a scope began, or was last asked.
thread_local std::uint8_t polls = 0;

}  // namespace

InterruptScope::InterruptScope(std::function<bool()> should_stop)
    : should_stop_(std::move(should_stop)),
      outer_(std::exchange(innermost, should_stop_ ? &should_stop_ : nullptr)) {
  polls = 0;
}

InterruptScope::~InterruptScope() { innermost = outer_; }

bool is_interruptible() { return innermost != nullptr; }

void check_interrupt() {
  const std::function<bool()>* should_stop = innermost;
  if (should_stop == nullptr) return;
  // The user's code is no part of the call.
  const InterruptScope unasked({});
  const Snapshot::Pause present;
  if ((*should_stop)()) throw Interrupted();
}

void poll_interrupt() {
  if (++polls == 0) check_interrupt();
}

}  // namespace faltung
