#include "graph/host_limits.h"

#include <unistd.h>

#include <fstream>

#include "graph/indexing.h"
#include "support/testing.h"

namespace faltung::test {
namespace {

class HostLimits : public ::testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root); }
  void write(const std::string& file, const char* contents) const {
    std::filesystem::create_directories((root / file).parent_path());
    std::ofstream(root / file) << contents;
  }
  const std::filesystem::path& in_groups(const char* groups) const {
    write("proc/self/cgroup", groups);
    return root;
  }

  std::filesystem::path root = ::testing::TempDir() + "limits" + std::to_string(getpid());
};

TEST_F(HostLimits, FreeMemoryIsTheLeastOfTheMachineAndAnyEnclosingGroup) {
  EXPECT_GT(free_memory(root), Int{1} << 56);
  write("proc/meminfo", "MemTotal: 64 kB\nMemAvailable:   30 kB\nSwapFree: 2 kB\n");
  write("sys/fs/cgroup/pod/memory.max", "9000\n");
  write("sys/fs/cgroup/pod/memory.current", "8000\n");
  write("sys/fs/cgroup/pod/memory.stat",
        "anon 5000\ninactive_file 2000\nactive_file 300\nslab_reclaimable 40\n");
  write("sys/fs/cgroup/pod/app/memory.max", "max\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "700\n");
  write("sys/fs/cgroup/memory/job/memory.usage_in_bytes", "600\n");
  write("sys/fs/cgroup/memory/job/memory.stat", "active_file 1\ntotal_active_file 50\n");
  EXPECT_EQ(free_memory(in_groups("0::/\n")), 32 * 1024);
  EXPECT_EQ(free_memory(in_groups("0::/pod/app\n")), 3340);
  EXPECT_EQ(free_memory(in_groups("4:memory:/job\n3:cpu:/pod\n")), 150);
}

// Each piece fits, so malloc would grant them all. None is written to, even if the check is broken.
TEST_F(HostLimits, ACallWhosePiecesFitOnlyOneByOneIsRefused) {
  const Expr x = input("x", {"n"});
  const Expr big = exp(x.reshape({-1, 1}) - x);
  const Function f = function({x}, {matmul(big, big), -big, square(big)});
  const auto side = static_cast<Int>(std::sqrt(0.35 * static_cast<double>(free_memory()) / 4));
  {
    const InterruptScope before_any_step([] { return true; });
    EXPECT_ERROR(Error, f({Tensor::zeros(DType::float32, {side})}), "out of memory: a call");
  }
  EXPECT_THAT(to_doubles(f({floats({5}, {1})})[1]), ::testing::ElementsAre(-1));
}

}  // namespace
}  // namespace faltung::test
