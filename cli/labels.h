// Files of class names.
#pragma once

#include <string>
#include <vector>

namespace faltung::cli {

/// The lines of a UTF-8 file, trimmed, without those that are blank.
std::vector<std::string> read_labels(const std::string& path);

}  // namespace faltung::cli
