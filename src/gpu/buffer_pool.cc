#include "gpu/buffer_pool.h"

namespace faltung::gpu {

void* BufferPool::take(Int bytes) {
  const std::scoped_lock lock(mutex_);
  void* buffer = nullptr;
  if (const auto fit = idle_.lower_bound({bytes, nullptr});
      fit != idle_.end() && fit->first == bytes) {
    buffer = idle_.extract(fit).value().second;
    idle_bytes_ -= bytes;
  } else {
    // OpenCL may accept a buffer and fail only at its first use, so the count is kept here.
    const Int room = driver_.properties().memory_bytes - used_bytes_;
    if (bytes > room) return nullptr;
    // Sizes that keep changing would otherwise pile up.
    constexpr Int kAlwaysKept = 16 << 20;
    if (idle_bytes_ > std::min(std::max(most_used_bytes_, kAlwaysKept), room - bytes))
      release_idle();
    buffer = driver_.allocate(bytes);
    if (buffer == nullptr) {
      release_idle();
      buffer = driver_.allocate(bytes);
    }
    if (buffer == nullptr) return nullptr;
  }
  used_bytes_ += bytes;
  most_used_bytes_ = std::max(most_used_bytes_, used_bytes_);
  return buffer;
}

void BufferPool::give_back(void* buffer, Int bytes) noexcept {
  const std::scoped_lock lock(mutex_);
  idle_.emplace(bytes, buffer);
  idle_bytes_ += bytes;
  used_bytes_ -= bytes;
}

Int BufferPool::bytes_in_use() const {
  const std::scoped_lock lock(mutex_);
  return used_bytes_;
}

void BufferPool::release_idle() noexcept {
  for (const auto& [bytes, buffer] : idle_) driver_.release(buffer);
  idle_.clear();
  idle_bytes_ = 0;
}

}  // namespace faltung::gpu
