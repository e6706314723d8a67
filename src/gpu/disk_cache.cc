#include "gpu/disk_cache.h"

#include <cstdlib>

#include "graph/check.h"
#include "io/atomic_file.h"
#include "io/file.h"

namespace faltung::gpu {
namespace {

std::string digest(std::string_view bytes) {
  return text("{:016x}", std::hash<std::string_view>{}(bytes));
}

/// Empty if the environment names no folder.
std::filesystem::path path_of(const std::string& key) {
  constexpr std::array<std::array<const char*, 2>, 3> kFolders = {
      {{"FALTUNG_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "faltung"}, {"HOME", ".cache/faltung"}}};
  for (const auto& [variable, below] : kFolders) {
    const char* root = std::getenv(variable);
    if (root != nullptr && *root != 0) return std::filesystem::path(root) / below / digest(key);
  }
  return {};
}

std::string header_of(const std::string& key) { return text("{}\n{}", key.size(), key); }

}  // namespace

std::optional<std::string> read_cached(const std::string& key) {
  const std::string header = header_of(key);
  std::string entry;
  try {
    entry = io::read_file(path_of(key));
  } catch (const Error&) {
    return {};
  }
  const std::size_t start = header.size() + digest("").size();
  if (entry.size() < start) return {};
  std::string value = entry.substr(start);
  if (!entry.starts_with(header + digest(value))) return {};
  return value;
}

void write_cached(const std::string& key, const std::string& value) {
  const std::filesystem::path path = path_of(key);
  std::error_code failed;
  std::filesystem::create_directories(path.parent_path(), failed);
  try {
    if (!failed) io::write_atomically(path, {header_of(key), digest(value), value});
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next process builds it again
  }
}

}  // namespace faltung::gpu
