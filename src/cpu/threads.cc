#include "cpu/threads.h"

#include <pthread.h>
#include <pthreadpool.h>
#include <sched.h>

#include <atomic>
#include <exception>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <thread>

#include "graph/check.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace faltung::cpu {
namespace {

/// Rounds to nearest and traps nothing, whatever the caller had set, until it goes out of scope.
class FloatMode {
 public:
  explicit FloatMode(bool flush_subnormals) : saved_(read()) {
    write(kStandard | (flush_subnormals ? kFlush : 0));
  }
  ~FloatMode() { write(saved_); }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr unsigned kStandard = 0x1f80;  // MXCSR with every exception masked
  static constexpr unsigned kFlush = 0x8040;     // flush-to-zero and denormals-are-zero
  static unsigned read() { return _mm_getcsr(); }
  static void write(unsigned mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
  static constexpr unsigned kStandard = 0;
  static constexpr unsigned kFlush = 1U << 24U;  // FPCR.FZ
  static unsigned read() { return __builtin_aarch64_get_fpcr(); }
  static void write(unsigned mode) { __builtin_aarch64_set_fpcr(mode); }
#else
#error "Faltung runs on x86-64 and AArch64"
#endif
  unsigned saved_;
};

/// The CPUs that one control group may use, rounded up; 0 if it sets no limit.
Int quota_of(const std::filesystem::path& group) {
  Int quota = 0;
  Int period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? ceil_div(quota, period) : 0;
}

// A forked child has none of its parent's workers, so pools from before a fork are left alone.
std::atomic<int> forks = 0;

thread_local bool workers_awake = false;

}  // namespace

int cpu_quota(std::istream& groups, const std::filesystem::path& root) {
  Int least = std::numeric_limits<int>::max();
  // Each line is "id:controllers:path". Version 2 names no controller.
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    if (!controllers.empty() && text(",{},", controllers).find(",cpu,") == std::string::npos)
      continue;
    for (auto group = std::filesystem::path(path).relative_path();; group = group.parent_path()) {
      if (const Int quota = quota_of(root / controllers / group)) least = std::min(least, quota);
      if (group.empty()) break;
    }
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
  explicit Pool(int count) : count(count) {}
  ~Pool() {
    if (generation == forks) pthreadpool_destroy(handle);
  }
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  /// Starts the workers at first use, and again in a forked child.
  pthreadpool_t get() {
    if (generation == forks) return handle;
    const std::scoped_lock lock(mutex);
    if (generation != forks) {
      handle = pthreadpool_create(count);
      if (handle == nullptr) fail<DeviceError>("cpu: cannot start {} threads", count);
      generation = forks.load();
    }
    return handle;
  }

  int count;
  std::mutex mutex;
  std::atomic<int> generation = -1;
  pthreadpool_t handle = nullptr;
};

Threads::Threads(int count, bool flush_subnormals)
    : count_(count), flush_subnormals_(flush_subnormals) {
  static std::once_flag watching;
  std::call_once(watching, [] { pthread_atfork(nullptr, nullptr, [] { ++forks; }); });
  static std::mutex mutex;
  static std::map<int, std::weak_ptr<Pool>> pools;
  const std::scoped_lock lock(mutex);
  pool_ = pools[count].lock();
  if (!pool_) pools[count] = pool_ = std::make_shared<Pool>(count);
}

void Threads::session(const std::function<void()>& work) const {
  const FloatMode mode(flush_subnormals_);
  work();
  // Otherwise they would spin for tens of milliseconds.
  if (std::exchange(workers_awake, false)) {
    pthreadpool_parallelize_1d(
        pool_->get(), [](void* /*context*/, std::size_t /*i*/) {}, nullptr, count_,
        PTHREADPOOL_FLAG_YIELD_WORKERS);
  }
}

void Threads::distribute(Int tasks, const std::function<void(Int, int)>& f) const {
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
  auto work = [&](int worker) {
    const FloatMode mode(flush_subnormals_);
    try {
      for (int i = 0; i < workers; ++i) {
        Share& share = shares[(worker + i) % workers];
        for (Int task = share.next++; task < share.end; task = share.next++) f(task, worker);
      }
    } catch (...) {
      if (!failed.test_and_set()) error = std::current_exception();
    }
  };
  const auto call = [](void* context, std::size_t worker) {
    (*static_cast<decltype(work)*>(context))(static_cast<int>(worker));
  };
  workers_awake = true;
  pthreadpool_parallelize_1d(pool_->get(), call, &work, workers, 0);
  if (error) std::rethrow_exception(error);
}

}  // namespace faltung::cpu
