#pragma once

#include <filesystem>
#include <functional>
#include <iosfwd>
#include <memory>

#include "graph/indexing.h"

namespace faltung::cpu {

/// The tightest limit, in CPUs, on the control groups that a /proc/self/cgroup file lists.
int cpu_quota(std::istream& groups, const std::filesystem::path& root);

/// How many threads the affinity mask and the CPU quota of this process allow.
int available_threads();

/// Runs loops on a pool of threads, which all functions with the same count share.
class Threads {
 public:
  Threads(int count, bool flush_subnormals);
  int count() const { return count_; }

  /// Calls `work`, inside which the loops below may be used, in our floating-point mode. The
  /// workers stay awake between those loops and sleep afterwards.
  void session(const std::function<void()>& work) const;

  /// Calls f(task, worker) for every task. No two calls that run at once have the same worker,
  /// which is below count() and below `tasks`.
  template <class F>
  void for_each(Int tasks, const F& f) const {
    if (tasks > 1 && count_ > 1) {
      distribute(tasks, std::cref(f));
    } else {
      for (Int task = 0; task < tasks; ++task) f(task, 0);
    }
  }

  /// Calls f(begin, end) for runs of items that cover `items`, each item being about `elements`
  /// of memory traffic.
  template <class F>
  void for_runs(Int items, Int elements, const F& f) const {
    const Int run = std::max<Int>(1, kTaskElements / std::max<Int>(elements, 1));
    for_each(ceil_div(items, run),
             [&](Int task, int /*worker*/) { f(task * run, std::min(items, (task + 1) * run)); });
  }

  /// How many tasks the calling thread has shared out so far. Tests count a step's tasks by it.
  static Int shared_tasks();

  /// A few microseconds of streaming, which pays for handing a task to another core.
  static constexpr Int kTaskElements = 16384;

 private:
  struct Pool;
  void distribute(Int tasks, const std::function<void(Int, int)>& f) const;

  int count_;
  bool flush_subnormals_;
  std::shared_ptr<Pool> pool_;
};

}  // namespace faltung::cpu
