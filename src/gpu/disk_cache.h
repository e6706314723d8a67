// Compiled programs and probe results, kept between processes. Each entry is a file that holds its
// whole key and a checksum, and that is replaced all at once. So processes can share the folder,
// and an entry that is damaged, or that cannot be read or written, costs only the time to make it
// again.
#pragma once

#include <optional>
#include <string>

namespace faltung::gpu {

std::optional<std::string> read_cached(const std::string& key);
void write_cached(const std::string& key, const std::string& value);

}  // namespace faltung::gpu
