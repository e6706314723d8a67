// Whole files as bytes.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

namespace faltung::io {

// An Error from these gives the cause alone: the public function that calls them adds the path.

std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::initializer_list<std::string_view> parts);

}  // namespace faltung::io
