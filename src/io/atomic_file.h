// Replacing a file all at once.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

namespace faltung::io {

/// The file that writing to `path` makes or replaces: where its links lead, even if to nothing yet.
std::filesystem::path write_target(const std::filesystem::path& path);

/// Writes the parts to a temporary file beside `path`, flushes it to the disk and renames it, so
/// that a kill or a full disk leaves the previous file whole. A link is followed, and a previous
/// file's permissions are kept. An Error gives the cause alone: the caller adds the path.
void write_atomically(const std::filesystem::path& path,
                      const std::vector<std::string_view>& parts);

}  // namespace faltung::io
