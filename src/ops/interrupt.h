#pragma once

#include <faltung/interrupt.h>

namespace faltung {

/// Whether this thread has an InterruptScope to ask.
bool is_interruptible();
/// Throws if that scope says so. It may run any of the user's code, and wait for their locks.
void check_interrupt();
/// The same for work of a few microseconds, such as compiling one node. It asks only now and then.
void poll_interrupt();

}  // namespace faltung
