// One GPU, as all the functions and tensors of a process share it.
#pragma once

#include <sys/types.h>

#include <mutex>
#include <unordered_map>

#include "gpu/buffer_pool.h"

namespace faltung::gpu {

/// A DeviceError unless this is the process that started the driver. A forked child has none of a
/// driver's threads, and would hang in it.
void refuse_after_fork(const std::string& device, pid_t owner);

class Context final : public DeviceMemory {
 public:
  Context(std::string name, std::unique_ptr<Driver> driver, pid_t owner);

  std::string name() const override { return name_; }
  Int alignment() const override { return properties().alignment; }
  Int largest_buffer() const override { return properties().largest_buffer; }
  Tensor allocate(DType dtype, const Extents& shape) const override;
  void upload(const void* from, Address to, Int bytes) const override;
  void download(Address from, void* to, Int bytes) const override;
  void copy(Address from, Address to, Int bytes) const override;

  const Properties& properties() const { return driver_->properties(); }
  /// The queue belongs to this thread while the result lives.
  [[nodiscard]] std::unique_lock<std::recursive_mutex> lock() const;
  /// Calls `launches` with the queue, and then waits.
  void execute(const std::function<void()>& launches);

  // These are for whoever has the queue.

  Driver& driver() const { return *driver_; }
  /// Returns when the queue is empty. An Error if a kernel has reported a Fault.
  void wait() const;
  /// Builds it, unless this process or the disk cache has it.
  Program& program(const std::string& kernel, const std::string& source);
  Address fault() const { return Address::of(fault_); }
  /// The number under which a step reports its faults. Their messages go between the two texts.
  std::int32_t step_number(const std::string& before, const std::string& after);

 private:
  void clear_fault() const;

  std::string name_;
  std::unique_ptr<Driver> driver_;
  pid_t owner_;
  mutable BufferPool pool_;
  mutable std::recursive_mutex mutex_;
  std::unordered_map<std::string, std::unique_ptr<Program>> programs_;
  std::vector<std::pair<std::string, std::string>> steps_;
  Tensor fault_;
};

}  // namespace faltung::gpu
