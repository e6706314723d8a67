#include "ops/variable.h"

#include <pthread.h>

#include <mutex>

namespace faltung {
namespace {

struct Living {
  Snapshot* snapshot;
  pthread_t thread;
};

// Guards every variable and snapshot. It is held only to copy and swap handles.
std::mutex mutex;
std::int64_t last_version = 0;
thread_local Snapshot* current = nullptr;

// Never freed, as parameters may outlast the statics.
std::vector<Living>& living() {
  static auto* const all = new std::vector<Living>;
  return *all;
}

// A fork comes before a store or after it, and the child has only the forking thread's snapshots.
[[gnu::constructor]] void lock_across_forks() {
  const auto in_child = [] {
    std::erase_if(living(), [](const Living& each) { return each.thread != pthread_self(); });
    mutex.unlock();
  };
  pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, in_child);
}

}  // namespace

Variable::~Variable() {
  const std::scoped_lock lock(mutex);
  for (const Living& each : living()) each.snapshot->replaced_.erase(this);
}

Tensor Variable::load() const {
  Tensor value;
  {
    const std::scoped_lock lock(mutex);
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
  const std::scoped_lock lock(mutex);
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

Snapshot::Pause::Pause() : paused_(std::exchange(current, nullptr)) {}
Snapshot::Pause::~Pause() { current = paused_; }

}  // namespace faltung
