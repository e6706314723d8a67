// The values of parameters, as threads share them.
#pragma once

#include <faltung/tensor.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>

namespace faltung {

/// A parameter's value, on the device that made it. A value that anyone can see is never written.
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

  /// Whether an earlier version of Faltung took it for a constant, and left it out of checkpoints.
  bool was_constant = false;

 private:
  friend class Overwrite;

  std::function<Tensor()> initial_;
  Tensor value_;
  std::atomic<std::int64_t> version_ = 0;
  bool is_claimed_ = false;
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
  friend class Overwrite;
  struct Replaced {
    Tensor value;
    std::int64_t version;
  };

  Snapshot* outer_;
  /// That of the last store before it.
  std::int64_t version_;
  std::map<const Variable*, Replaced> replaced_;
};

/// The right to write new values over the old ones, which saves memory for a second copy. While it
/// lives, other threads that load or store these variables wait, so it should be brief.
class Overwrite {
 public:
  /// `values` are what this thread has loaded from the variables. It claims none of them if another
  /// Snapshot lives, since that may still want the old values.
  Overwrite(std::vector<Variable*> variables, std::span<const Tensor> values);
  ~Overwrite();
  Overwrite(const Overwrite&) = delete;
  Overwrite& operator=(const Overwrite&) = delete;

  explicit operator bool() const { return !variables_.empty(); }
  /// Whether no one else can see that value's memory.
  bool may_write(std::size_t i) const { return *this && is_private_[i]; }
  /// Swaps these with the variables' values.
  void store(std::span<Tensor> values) const;

 private:
  std::vector<Variable*> variables_;
  std::vector<bool> is_private_;
};

}  // namespace faltung
