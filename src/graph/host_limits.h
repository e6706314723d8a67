// What the system lets this process use.
#pragma once

#include <cstdint>
#include <filesystem>
#include <iosfwd>
#include <memory>
#include <string_view>
#include <vector>

namespace faltung {

/// The folders of the control groups for one controller that a /proc/self/cgroup file lists, and of
/// all that enclose them.
std::vector<std::filesystem::path> control_groups(std::istream& groups,
                                                  const std::filesystem::path& mount,
                                                  std::string_view controller);

/// The bytes that this process can still write to before the machine or a control group runs out.
std::int64_t free_memory(const std::filesystem::path& root = "/");

/// An Error that names `what` if there is no room for so many more bytes. Linux would grant them,
/// and kill the process when it writes to them. Asking takes about 0.1 ms.
void expect_room(std::int64_t bytes, std::string_view what);

/// Memory from malloc; null if there is no room for it.
std::shared_ptr<void> allocate_on_host(std::int64_t bytes);

/// Less than this is not worth asking about.
constexpr std::int64_t kUncheckedBytes = 16 << 20;

}  // namespace faltung
