#include "labels.h"

#include <cerrno>
#include <fstream>
#include <string_view>
#include <system_error>

#include "command.h"
#include "json.h"

namespace faltung::cli {
namespace {

/// std::getline, for lines that end in LF or CR.
bool read_line(std::istream& file, std::string& line) {
  line.clear();
  for (char c = 0; file.get(c); line += c) {
    if (c == '\n' || c == '\r') return true;
  }
  return !line.empty();
}

}  // namespace

std::vector<std::string> read_labels(const std::string& path) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  constexpr std::string_view kSpace = " \t";
  std::ifstream file(path);
  std::vector<std::string> labels;
  for (std::string line; read_line(file, line);) {
    if (!is_utf8(line) || line.find('\0') != std::string::npos) {
      fail("{}: label {} is not UTF-8 text; save the file as UTF-8", path, labels.size() + 1);
    }
    if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
    line.erase(line.find_last_not_of(kSpace) + 1);
    line.erase(0, line.find_first_not_of(kSpace));
    if (!line.empty()) labels.push_back(line);
  }
  if (!file.eof()) fail("{}: cannot read it: {}", path, std::generic_category().message(errno));
  if (labels.empty()) fail("{}: the file holds no labels", path);
  return labels;
}

}  // namespace faltung::cli
