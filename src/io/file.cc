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

}  // namespace faltung::io
