#include "cpu/threads.h"

#include <sched.h>

#include <array>
#include <exception>
#include <fstream>
#include <map>

#include "cpu/workers.h"
#include "graph/check.h"
#include "graph/host_limits.h"
#include "runtime/float_mode.h"
#include "runtime/mutex.h"

namespace faltung::cpu {
namespace {

thread_local bool workers_awake = false;
thread_local Int tasks_shared = 0;

}  // namespace

int cpu_quota(std::istream& groups, const std::filesystem::path& root) {
  Int least = std::numeric_limits<int>::max();
  for (const auto& group : control_groups(groups, root, "cpu")) {
    Int quota = 0;
    Int period = 0;
    if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
      std::ifstream(group / "cpu.cfs_quota_us") >> quota;
      std::ifstream(group / "cpu.cfs_period_us") >> period;
    }
    if (quota > 0 && period > 0) least = std::min(least, ceil_div(quota, period));
  }
  return static_cast<int>(least);
}

int available_threads() {
  static const int quota = [] {
    std::ifstream groups("/proc/self/cgroup");
    return cpu_quota(groups, "/sys/fs/cgroup");
  }();
  std::array<cpu_set_t, 8> mask{};  // room for 8,192 CPUs
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0) {
    fail<DeviceError>("cpu: cannot read the affinity mask; give the number of threads");
  }
  return std::min(quota, CPU_COUNT_S(sizeof mask, mask.data()));
}

struct Threads::Pool {
  Pool() = default;
  ~Pool() { delete started(); }
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  /// A forked child has none of its parent's threads, so it leaves their object alone.
  Workers* started() const { return generation == fork_count() ? workers : nullptr; }

  /// False, at once, if the workers are serving another caller.
  bool try_run(int count, const std::function<void(int)>& job) {
    if (taken_in.exchange(fork_count()) == fork_count()) return false;
    const auto release = [](Pool* pool) { pool->taken_in = -1; };
    const std::unique_ptr<Pool, decltype(release)> turn(this);
    if (started() == nullptr) {
      workers = new Workers(count);
      generation = fork_count();
    }
    workers->run(job);
    return true;
  }

  /// The generation of the process in which a caller has the workers, so a fork frees them.
  std::atomic<int> taken_in = -1;
  Workers* workers = nullptr;
  std::atomic<int> generation = -1;
};

Threads::Threads(int count, bool flush_subnormals)
    : count_(count), flush_subnormals_(flush_subnormals) {
  static auto& all = *new Cache<std::map<int, std::weak_ptr<Pool>>>;
  const auto pools = all.lock();
  pool_ = (*pools)[count].lock();
  if (!pool_) (*pools)[count] = pool_ = std::make_shared<Pool>();
}

void Threads::session(const std::function<void()>& work) const {
  const FloatMode mode(flush_subnormals_);
  work();
  if (!std::exchange(workers_awake, false)) return;
  if (Workers* workers = pool_->started()) workers->rest();
}

Int Threads::shared_tasks() { return tasks_shared; }

void Threads::distribute(Int tasks, const std::function<void(Int, int)>& f) const {
  tasks_shared += tasks;
  // Each worker starts on its own share, so that a core tends to meet the same part of an image in
  // one layer after another, and then helps the others.
  struct alignas(64) Share {
    std::atomic<Int> next;
    Int end;
  };
  const int workers = static_cast<int>(std::min<Int>(count_, tasks));
  std::vector<Share> shares(workers);
  for (int i = 0; i < workers; ++i) {
    shares[i].next = tasks * i / workers;
    shares[i].end = tasks * (i + 1) / workers;
  }
  std::exception_ptr error;
  std::atomic_flag failed;
  // Runs tasks until none is left, or until `leaves` says so before one.
  const auto work_until = [&](int worker, const auto& leaves) {
    const FloatMode mode(flush_subnormals_);
    for (int i = 0; i < workers; ++i) {
      Share& share = shares[(worker + i) % workers];
      for (Int task = 0; !leaves() && (task = share.next++) < share.end;) f(task, worker);
    }
  };
  const auto work = [&](int worker) {
    try {
      if (worker < workers) work_until(worker, [] { return false; });
    } catch (...) {
      if (!failed.test_and_set()) error = std::current_exception();
    }
  };
  // While another caller has the workers, this one goes on alone, so a long call starves none.
  bool helped = false;
  workers_awake = true;
  work_until(0, [&] { return helped = helped || pool_->try_run(count_, std::cref(work)); });
  if (error) std::rethrow_exception(error);
}

}  // namespace faltung::cpu
