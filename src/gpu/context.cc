#include "gpu/context.h"

#include <unistd.h>

#include "gpu/command_list.h"
#include "gpu/disk_cache.h"
#include "ops/gather.h"

namespace faltung::gpu {

void refuse_after_fork(const std::string& device, pid_t owner) {
  if (getpid() == owner) return;
  fail<DeviceError>(
      "{}: its driver was started before this process was forked, and does not survive a fork. "
      "Start workers with spawn, or fork before the device is first used or listed",
      device);
}

Context::Context(std::string name, std::unique_ptr<Driver> driver, pid_t owner)
    : name_(std::move(name)),
      driver_(std::move(driver)),
      owner_(owner),
      pool_(*driver_),
      fault_(allocate(DType::uint8, {sizeof(Fault)})) {
  clear_fault();
}

Tensor Context::allocate(DType dtype, const Extents& shape) const {
  refuse_after_fork(name_, owner_);
  // An empty tensor has a buffer too, since kernels are given one.
  const Int bytes = std::max<Int>(checked_bytes(dtype, shape), 1);
  if (bytes > largest_buffer()) {
    fail<DeviceError>("{}: {}{} needs {} bytes, but the device's largest allocation is {}", name_,
                      dtype, shape, bytes, largest_buffer());
  }
  void* buffer = pool_.take(bytes);
  if (buffer == nullptr) {
    fail<DeviceError>(
        "{}: out of memory: {}{} needs {} bytes, and {} of the device's {} are in use", name_,
        dtype, shape, bytes, pool_.bytes_in_use(), properties().memory_bytes);
  }
  const auto give_back = [this, bytes](void* freed) {
    if (getpid() == owner_) pool_.give_back(freed, bytes);
  };
  return adopt({buffer, give_back}, dtype, shape);
}

void Context::upload(const void* from, Address to, Int bytes) const {
  const auto queue = lock();
  if (bytes > 0) driver_->upload(from, to, bytes);
}

void Context::download(Address from, void* to, Int bytes) const {
  const auto queue = lock();
  if (bytes > 0) driver_->download(from, to, bytes);
}

void Context::copy(Address from, Address to, Int bytes) const {
  const auto queue = lock();
  if (bytes > 0) driver_->copy(from, to, bytes);
}

std::unique_lock<std::recursive_mutex> Context::lock() const {
  refuse_after_fork(name_, owner_);
  return std::unique_lock(mutex_);
}

void Context::execute(const std::function<void()>& launches) {
  const auto queue = lock();
  try {
    launches();
  } catch (...) {
    // What was launched must not fail the next call. A device that is lost says so then.
    try {
      clear_fault();
    } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch)
    }
    throw;
  }
  wait();
}

void Context::wait() const {
  Fault fault{};
  driver_->finish();
  driver_->download(Address::of(fault_), &fault, sizeof fault);
  if (fault.raised == 0) return;
  clear_fault();
  try {
    index_out_of_range(fault.index, fault.size, fault.is_class_id != 0);
  } catch (Error& error) {
    error.add_context(steps_.at(fault.step).first, steps_.at(fault.step).second);
    throw;
  }
}

void Context::clear_fault() const {
  const Fault none{};
  driver_->upload(&none, Address::of(fault_), sizeof none);
}

Program& Context::program(const std::string& kernel, const std::string& source) {
  std::unique_ptr<Program>& program = programs_[source];
  if (program) return *program;
  const std::string key = text("{}\n{}", properties().identity, source);
  if (const std::optional<std::string> binary = read_cached(key)) {
    try {
      program = driver_->load(*binary, kernel);
      return *program;
    } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch)
      // A driver that changed without a new version may refuse its old binaries.
    }
  }
  const std::string binary = driver_->compile(source);
  program = driver_->load(binary, kernel);
  write_cached(key, binary);
  return *program;
}

std::int32_t Context::step_number(const std::string& before, const std::string& after) {
  const std::pair texts(before, after);
  if (!contains(steps_, texts)) steps_.push_back(texts);
  return static_cast<std::int32_t>(std::ranges::find(steps_, texts) - steps_.begin());
}

}  // namespace faltung::gpu
