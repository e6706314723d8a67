#include "ops/variable.h"

#include <pthread.h>

#include <mutex>
#include <thread>

#include "graph/device_memory.h"

namespace faltung {
namespace {

struct Living {
  Snapshot* snapshot;
  pthread_t thread;
};

// Guards every variable and snapshot. It is held only to copy and swap handles.
std::mutex mutex;
std::int64_t last_version = 0;
int overwrites = 0;
thread_local Snapshot* current = nullptr;

// Never freed, as parameters may outlast the statics.
std::vector<Living>& living() {
  static auto* const all = new std::vector<Living>;
  return *all;
}

/// Locks the mutex at a time when `is_ready` holds. It waits only for an Overwrite, which is brief.
template <class F>
std::unique_lock<std::mutex> lock_when(const F& is_ready) {
  std::unique_lock lock(mutex);
  while (!is_ready()) {
    lock.unlock();
    std::this_thread::sleep_for(std::chrono::microseconds(50));
    lock.lock();
  }
  return lock;
}

// A fork comes before a store or after it, and the child has only the forking thread's snapshots.
[[gnu::constructor]] void lock_across_forks() {
  const auto in_child = [] {
    std::erase_if(living(), [](const Living& each) { return each.thread != pthread_self(); });
    mutex.unlock();
  };
  pthread_atfork([] { lock_when([] { return overwrites == 0; }).release(); },
                 [] { mutex.unlock(); }, in_child);
}

}  // namespace

Variable::~Variable() {
  const std::scoped_lock lock(mutex);
  for (const Living& each : living()) each.snapshot->replaced_.erase(this);
}

Tensor Variable::load() const {
  Tensor value;
  {
    const auto lock = lock_when([&] { return !is_claimed_; });
    const bool is_newest = current == nullptr || version_ <= current->version_;
    value = is_newest ? value_ : current->replaced_.at(this).value;
  }
  return value || !initial_ ? value : initial_();
}

std::int64_t Variable::version() const {
  const std::int64_t newest = version_;
  if (current == nullptr || newest <= current->version_) return newest;
  const std::scoped_lock lock(mutex);
  return current->replaced_.at(this).version;
}

void Variable::store(Stores stores) {
  if (stores.empty()) return;
  const auto lock = lock_when([&] {
    return std::ranges::none_of(stores, [](const auto& store) { return store.first->is_claimed_; });
  });
  // This part can run out of memory, so it comes before any change.
  for (const Living& each : living()) {
    for (const auto& [variable, value] : stores) {
      each.snapshot->replaced_.insert({variable, {variable->value_, variable->version_}});
    }
  }
  ++last_version;
  // The old values are freed with the argument, after the lock.
  for (auto& [variable, value] : stores) {
    std::swap(variable->value_, value);
    variable->version_ = last_version;
  }
}

Snapshot::Snapshot() : outer_(current) {
  const std::scoped_lock lock(mutex);
  living().push_back({this, pthread_self()});
  version_ = last_version;
  current = this;
}

Snapshot::~Snapshot() {
  const std::scoped_lock lock(mutex);
  std::erase_if(living(), [&](const Living& each) { return each.snapshot == this; });
  current = outer_;
}

Overwrite::Overwrite(std::vector<Variable*> variables, std::span<const Tensor> values)
    : is_private_(variables.size()) {
  const std::scoped_lock lock(mutex);
  if (living().size() != 1 || living()[0].snapshot != current) return;
  variables_ = std::move(variables);
  overwrites += *this ? 1 : 0;
  // A Snapshot that begins from now on takes the new values for its own, and waits for them.
  ++last_version;
  for (std::size_t i = 0; i < variables_.size(); ++i) {
    Variable& variable = *variables_[i];
    is_private_[i] = Address::of(variable.value_) == Address::of(values[i]) &&
                     !values[i].read_only() && DeviceMemory::sharers(values[i]) == 2;
    variable.is_claimed_ = true;
    variable.version_ = last_version;
  }
}

Overwrite::~Overwrite() {
  const std::scoped_lock lock(mutex);
  overwrites -= *this ? 1 : 0;
  for (Variable* variable : variables_) variable->is_claimed_ = false;
}

void Overwrite::store(std::span<Tensor> values) const {
  for (std::size_t i = 0; i < variables_.size(); ++i) std::swap(variables_[i]->value_, values[i]);
}

Snapshot::Pause::Pause() : paused_(std::exchange(current, nullptr)) {}
Snapshot::Pause::~Pause() { current = paused_; }

}  // namespace faltung
