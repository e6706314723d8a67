// Locks that may be held for long, and so across another thread's fork.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>

namespace faltung {

/// How many forks lie between the first process and this one.
int fork_count();

/// A mutex that a forked child takes over from a thread that it does not have.
class Mutex {
 public:
  /// False if it was taken over. An Error, rather than a deadlock, if this thread has it already.
  bool lock() { return lock(false); }
  /// The same, but an InterruptScope can end the wait.
  bool lock_interruptibly() { return lock(true); }
  void unlock();
  bool is_abandoned() const;

 private:
  bool lock(bool interruptibly);

  /// Twice the holder's number, plus 1 if others wait; 0 if it is free.
  std::atomic<std::uint32_t> state_ = 0;
};

/// A cache that one thread uses at a time. If a fork catches it in use, it may be half written, so
/// the child starts with a new one and never touches the old.
template <class T>
class Cache {
 public:
  class Access {
   public:
    Access(Mutex& locked, T& value) : lock_(locked, std::adopt_lock), value_(value) {}
    T& operator*() const { return value_; }
    T* operator->() const { return &value_; }

   private:
    std::lock_guard<Mutex> lock_;
    T& value_;
  };

  ~Cache() {
    if (mutex_.is_abandoned()) std::construct_at(&value_);
  }

  Access lock() {
    if (!mutex_.lock()) std::construct_at(&value_);
    return {mutex_, value_};
  }

 private:
  Mutex mutex_;
  T value_{};
};

}  // namespace faltung
