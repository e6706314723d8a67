// The values of parameters, as threads share them.
#pragma once

#include <faltung/tensor.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>

namespace faltung {

/// A parameter's value, on the device that made it. A value is never written again once stored.
class Variable {
 public:
  using Stores = std::vector<std::pair<Variable*, Tensor>>;

  explicit Variable(Tensor value) : value_(std::move(value)) {}
  /// Until the first store, each load computes the value again, so that it takes no memory.
  explicit Variable(std::function<Tensor()> initial) : initial_(std::move(initial)) {}
  ~Variable();
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;

  // These are as of this thread's Snapshot, if it has one.
  Tensor load() const;
  /// A number that changes with the value.
  std::int64_t version() const;

  /// Stores all the values at one instant.
  static void store(Stores stores);

 private:
  std::function<Tensor()> initial_;
  Tensor value_;
  std::atomic<std::int64_t> version_ = 0;
};

/// While it lives, its thread reads all variables as they were when it began. Nobody waits for
/// that: a store leaves the value that it replaces with each living Snapshot.
class Snapshot {
 public:
  Snapshot();
  ~Snapshot();
  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;

  /// While it lives, its thread reads the newest values again.
  class Pause {
   public:
    Pause();
    ~Pause();
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;

   private:
    Snapshot* paused_;
  };

 private:
  friend class Variable;
  struct Replaced {
    Tensor value;
    std::int64_t version;
  };

  Snapshot* outer_;
  /// That of the last store before it.
  std::int64_t version_;
  std::map<const Variable*, Replaced> replaced_;
};

}  // namespace faltung
