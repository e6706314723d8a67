#include "graph/host_limits.h"

#include <malloc.h>

#include <atomic>
#include <cstdlib>
#include <fstream>
#include <map>
#include <sstream>

#include "graph/check.h"
#include "graph/indexing.h"

namespace faltung {
namespace {

using Path = std::filesystem::path;

/// The numbers in a file whose lines start with a name and a number.
std::map<std::string, Int> fields(const Path& file) {
  std::map<std::string, Int> result;
  std::ifstream lines(file);
  for (std::string line, name; std::getline(lines, line);) {
    if (Int value = 0; std::istringstream(line) >> name >> value) result[name] = value;
  }
  return result;
}

// The bytes of the living blocks that are counted, and how far they may grow before the system is
// asked again. Calls that free what they allocate thus ask once.
std::atomic<Int> living_bytes = 0;
std::atomic<Int> granted_bytes = kUncheckedBytes;

/// What is free, less our blocks that nothing has written to yet, and less a margin for page
/// tables and for what is not counted.
Int room() {
  std::map<std::string, Int> status = fields("/proc/self/status");
  // Sandboxes such as gVisor give only the total.
  const Int resident = status[status.contains("RssAnon:") ? "RssAnon:" : "VmRSS:"];
  const Int written = (resident + status["VmSwap:"]) * 1024;
  const Int free = free_memory();
  return free - std::max<Int>(living_bytes - written, 0) - free / 256 - 2 * kUncheckedBytes;
}

/// The room. If that is too little, malloc first returns what it has kept of freed blocks.
Int room_for(Int bytes) {
  if (const Int left = room(); bytes <= left) return left;
  malloc_trim(0);
  return room();
}

}  // namespace

std::vector<Path> control_groups(std::istream& groups, const Path& mount,
                                 std::string_view controller) {
  std::vector<Path> folders;
  // Each line is "id:controllers:path". Version 2 names no controller.
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    if (!controllers.empty() &&
        text(",{},", controllers).find(text(",{},", controller)) == std::string::npos)
      continue;
    for (Path group = Path(path).relative_path();; group = group.parent_path()) {
      folders.push_back(mount / controllers / group);
      if (group.empty()) break;
    }
  }
  return folders;
}

Int free_memory(const Path& root) {
  constexpr Int kNoLimit = Int{1} << 62;
  std::map<std::string, Int> machine = fields(root / "proc/meminfo");
  Int least = machine.contains("MemAvailable:")
                  ? (machine["MemAvailable:"] + machine["SwapFree:"]) * 1024
                  : kNoLimit;
  std::ifstream groups(root / "proc/self/cgroup");
  for (const Path& group : control_groups(groups, root / "sys/fs/cgroup", "memory")) {
    Int limit = 0;
    Int used = 0;
    const bool version2 = static_cast<bool>(std::ifstream(group / "memory.max") >> limit);
    if (!version2 && !(std::ifstream(group / "memory.limit_in_bytes") >> limit)) continue;
    if (limit >= kNoLimit) continue;
    std::ifstream(group / (version2 ? "memory.current" : "memory.usage_in_bytes")) >> used;
    // Cached files, and the kernel's caches of their names, count as used but make way.
    std::map<std::string, Int> stat = fields(group / "memory.stat");
    const std::string prefix = version2 ? "" : "total_";
    used -=
        stat[prefix + "active_file"] + stat[prefix + "inactive_file"] + stat["slab_reclaimable"];
    least = std::min(least, limit - used);
  }
  return least;
}

void expect_room(Int bytes, std::string_view what) {
  if (const Int left = room_for(bytes); bytes > left) {
    fail("out of memory: {} needs {} bytes, and {} are free", what, bytes, std::max<Int>(left, 0));
  }
}

std::shared_ptr<void> allocate_on_host(Int bytes) {
  // Small blocks are many, and a call's overhead would notice the counting.
  constexpr Int kLeastCounted = 16 << 10;
  if (bytes < kLeastCounted) return {std::malloc(bytes), std::free};
  if (living_bytes + bytes > granted_bytes) {
    if (bytes > room_for(bytes)) return nullptr;
    granted_bytes = living_bytes + bytes + kUncheckedBytes;
  }
  living_bytes += bytes;
  return {std::malloc(bytes), [bytes](void* block) {
            std::free(block);
            // Others may take what goes back to the system, so a large grant lapses.
            const Int kept = (living_bytes -= bytes) + 16 * kUncheckedBytes;
            if (granted_bytes > kept) granted_bytes = kept;
          }};
}

}  // namespace faltung
