#include "onnx/data_files.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <limits>

#include "graph/check.h"

namespace faltung::onnx {
namespace {

namespace fs = std::filesystem;

bool is_data_file(const fs::path& path) {
  const std::string hash = path.stem().extension();
  return path.extension() == ".data" && hash.size() == 17 &&
         hash.find_first_not_of("0123456789abcdef", 1) == std::string::npos;
}

bool mentions(const fs::path& path, const std::string& name) {
  // A protobuf message cannot be larger.
  if (fs::file_size(path) > std::numeric_limits<int>::max()) return false;
  std::ifstream file(path, std::ios::binary);
  // Each block starts with the end of the last, since the name may lie across the two.
  std::string block(name.size() + (1 << 20), '\0');
  while (const std::size_t count = file.read(&block[name.size()], 1 << 20).gcount()) {
    if (memmem(block.data(), name.size() + count, name.data(), name.size()) != nullptr) return true;
    std::memmove(block.data(), &block[count], name.size());
  }
  if (!file.eof()) throw fs::filesystem_error("", std::make_error_code(std::errc::io_error));
  return false;
}

/// A model may name data in its own folder or below it. So that saving need not read a whole home
/// folder, only the .onnx files count in the folders above.
bool is_used(const fs::path& data) {
  for (fs::path folder = data; folder != folder.root_path();) {
    folder = folder.parent_path();
    const bool is_above = folder != data.parent_path();
    const auto options =
        is_above ? fs::directory_options::skip_permission_denied : fs::directory_options::none;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, options)) {
      const fs::path& path = entry.path();
      if ((is_above && path.extension() != ".onnx") || !entry.is_regular_file()) continue;
      if (entry.is_symlink() && fs::equivalent(path, data)) return true;
      if (!is_data_file(path) && mentions(path, data.filename())) return true;
    }
  }
  return false;
}

}  // namespace

std::string data_file_name(const fs::path& model, std::size_t hash) {
  return text("{}.{:016x}.data", model.filename().string(), hash);
}

std::vector<fs::path> data_files_of(const fs::path& model) try {
  std::vector<fs::path> files;
  for (const fs::path& path : fs::directory_iterator(model.parent_path())) {
    if (is_data_file(path) && path.stem().stem() == model.filename() &&
        mentions(model, path.filename()))
      files.push_back(path);
  }
  return files;
} catch (const fs::filesystem_error&) {
  return {};
}

void remove_if_unused(const fs::path& data) try {
  if (!is_used(data)) fs::remove(data);
} catch (const fs::filesystem_error&) {
  return;
}

}  // namespace faltung::onnx
