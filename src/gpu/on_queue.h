// Objects of a driver that plans own, and that therefore die on any thread.
#pragma once

#include <unistd.h>

#include "gpu/context.h"

namespace faltung::gpu {

/// Owns the object, and destroys it while it has the context's queue. A forked child, where no call
/// of the driver works, leaves it alone. The caller has the queue.
template <class T>
std::shared_ptr<T> on_queue(const Context& context, std::unique_ptr<T> object) {
  return {object.release(), [&context, owner = getpid()](T* dying) {
            if (getpid() != owner) return;
            const auto queue = context.lock();
            delete dying;
          }};
}

}  // namespace faltung::gpu
