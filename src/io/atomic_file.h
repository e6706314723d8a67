// Replacing a file all at once. Every file that Faltung writes goes through here.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

namespace faltung::io {

/// The file that writing to `path` makes or replaces: where its links lead, even if to nothing yet.
std::filesystem::path write_target(const std::filesystem::path& path);

enum class Contents : std::uint8_t {
  /// A model or a checkpoint. Once it is written, it survives a power cut.
  state,
  /// One of perhaps thousands of outputs. It waits for the disk only if it replaces a file. It may
  /// go to a pipe or a device, but not over a file that is write-protected.
  result,
};

/// Writes the parts to a temporary file beside `path` and renames it, so that a kill or a full disk
/// leaves the previous file whole. A link is followed, and a previous file's permissions are kept.
/// An Error gives the cause alone: the caller adds the path.
void write_atomically(const std::filesystem::path& path, const std::vector<std::string_view>& parts,
                      Contents contents = Contents::state);

}  // namespace faltung::io
