// Whole files as bytes.
#pragma once

#include <filesystem>
#include <string>

namespace faltung::io {

/// An Error gives the cause alone: the public function that calls it adds the path.
std::string read_file(const std::filesystem::path& path);

}  // namespace faltung::io
