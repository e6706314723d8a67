#include "io/file.h"

#include <cerrno>
#include <fstream>
#include <system_error>

#include "graph/check.h"

namespace faltung::io {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

}  // namespace

std::string read_file(const std::filesystem::path& path) {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error) fail("cannot read it: {}", error.message());
  std::string bytes(size, '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file.read(bytes.data(), std::ssize(bytes))) fail("cannot read it: {}", last_error());
  return bytes;
}

void write_file(const std::filesystem::path& path, std::initializer_list<std::string_view> parts) {
  std::ofstream file(path, std::ios::binary);
  for (const std::string_view part : parts) file << part;
  if (file) file.close();  // A full disk may show only now.
  if (!file) fail("cannot write it: {}", last_error());
}

}  // namespace faltung::io
