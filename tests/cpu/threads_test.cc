#include "cpu/threads.h"

#include <sched.h>
#include <unistd.h>

#include <fstream>
#include <sstream>
#include <thread>

#include "support/testing.h"

namespace faltung::test {
namespace {

class Threaded : public ::testing::Test {
 protected:
  Rng rng{1};
  Expr x = input("x", {1, 16, 40, 40});
  Expr y = conv(x, parameter(random_tensor(rng, {32, 16, 3, 3})));
  Tensor values = random_tensor(rng, {1, 16, 40, 40});
  Function f = function({x}, {y}, {.threads = 2});
  Tensor expected = f({values})[0];
};

TEST_F(Threaded, AForkedChildGetsTheSameResult) {
  EXPECT_TRUE(
      holds_in_child([&] { return static_cast<bool>(close(f({values})[0], expected, 0)); }));
  EXPECT_TRUE(close(f({values})[0], expected, 0));
}

TEST_F(Threaded, TheAffinityMaskSetsTheDefault) {
  EXPECT_TRUE(holds_in_child([&] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    const Function confined = function({x}, {y});
    return confined.threads() == 1 && close(confined({values})[0], expected, 0);
  }));
}

TEST_F(Threaded, SeveralCallersShareAFunction) {
  std::vector<std::jthread> callers(3);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int i = 0; i < 10; ++i) EXPECT_TRUE(close(f({values})[0], expected, 0));
    });
  }
}

TEST(Threads, EveryTaskRunsOnceAndNoWorkerRunsTwoAtATime) {
  // More threads than most machines have cores, so that some come late or never.
  const cpu::Threads threads(24, false);
  std::vector<std::jthread> callers(2);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (Int tasks = 0; tasks < 400; ++tasks) {
        std::vector<int> runs(tasks);
        std::vector<Int> owned(std::min<Int>(tasks, threads.count()));
        threads.session([&] {
          threads.for_each(tasks, [&](Int task, int worker) {
            owned.at(worker) = task;
            if (task % 64 == 0) std::this_thread::yield();
            runs[task] += owned[worker] == task ? 1 : 2;
          });
        });
        ASSERT_EQ(std::ranges::count(runs, 1), tasks);
      }
    });
  }
}

TEST(Threads, ALoopFinishesWhileAnotherHasTheWorkers) {
  const cpu::Threads threads(2, false);
  std::vector<int> runs(9);
  threads.for_each(2, [&](Int outer, int /*worker*/) {
    if (outer != 0) return;
    std::thread([&] {
      threads.for_each(9, [&](Int task, int /*worker*/) { ++runs[task]; });
    }).join();
  });
  EXPECT_THAT(runs, ::testing::Each(1));
}

TEST(CpuQuota, IsTheTightestLimitOfAnyEnclosingGroup) {
  const std::filesystem::path root = ::testing::TempDir() + "cgroup" + std::to_string(getpid());
  const auto write = [&](const std::string& file, const char* contents) {
    std::filesystem::create_directories((root / file).parent_path());
    std::ofstream(root / file) << contents;
  };
  const auto quota = [&](const char* groups) {
    std::istringstream lines(groups);
    return cpu::cpu_quota(lines, root);
  };
  write("pod/cpu.max", "250000 100000\n");
  write("pod/app/cpu.max", "max 100000\n");
  write("cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  write("cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(quota("0::/pod/app\n"), 3);
  EXPECT_EQ(quota("5:cpuset:/pod\n4:cpu,cpuacct:/docker/1f\n"), 1);
  EXPECT_GT(quota("0::/\n"), 8192);
  std::filesystem::remove_all(root);
}

}  // namespace
}  // namespace faltung::test
