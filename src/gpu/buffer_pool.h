// Keeps freed buffers for the next call, since a driver's allocations are slow and may wait for the
// device. The queue runs in order, so a buffer can be handed out while kernels still read it.
#pragma once

#include <mutex>
#include <set>

#include "gpu/driver.h"

namespace faltung::gpu {

class BufferPool {
 public:
  explicit BufferPool(Driver& driver) : driver_(driver) {}

  /// Null if the device is out of memory.
  void* take(Int bytes);
  void give_back(void* buffer, Int bytes) noexcept;
  Int bytes_in_use() const;

 private:
  void release_idle() noexcept;

  Driver& driver_;
  mutable std::mutex mutex_;
  /// By size and then by address, so that a loop soon meets the same buffers in the same roles.
  std::set<std::pair<Int, void*>> idle_;
  Int idle_bytes_ = 0, used_bytes_ = 0, most_used_bytes_ = 0;
};

}  // namespace faltung::gpu
