#include "folders.h"

#include <utf8proc.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstdlib>
#include <memory>
#include <system_error>

#include "command.h"

namespace faltung::cli {

namespace fs = std::filesystem;

std::ifstream open_file(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) fail("{}: cannot read it: {}", path.string(), std::generic_category().message(errno));
  return file;
}

std::string composed_name(const fs::path& path) {
  const std::string name = path.filename();
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> composed(
      utf8proc_NFC(reinterpret_cast<const utf8proc_uint8_t*>(name.c_str())), std::free);
  return composed ? reinterpret_cast<const char*>(composed.get()) : name;  // Null if not UTF-8.
}

std::vector<fs::path> list_folder(const fs::path& folder) {
  std::error_code error;
  std::vector<std::pair<std::string, fs::path>> named;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    std::string name = composed_name(entry.path());
    if (!name.starts_with('.')) named.emplace_back(std::move(name), entry.path());
  }
  if (error) fail("{}: cannot read this folder: {}", folder.string(), error.message());
  std::ranges::sort(named);
  std::vector<fs::path> paths;
  for (auto& [name, path] : named) paths.push_back(std::move(path));
  return paths;
}

std::string lower_extension(const fs::path& path) {
  std::string extension = path.extension();
  for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return extension;
}

bool is_picture(const fs::path& path) {
  if (fs::is_other(path)) return false;  // Reading a pipe would never end.
  const std::string extension = lower_extension(path);
  if (extension == ".jpg" || extension == ".jpeg" || extension == ".png") return true;
  std::string start(4, '\0');
  open_file(path).read(start.data(), std::ssize(start));
  return start.starts_with("\xff\xd8\xff") || start == "\x89PNG";
}

void find_images(const fs::path& folder, std::vector<std::string>& images,
                 std::vector<std::string>& others) {
  for (const fs::path& path : list_folder(folder)) {
    if (fs::is_directory(path)) {
      find_images(path, images, others);
    } else {
      (is_picture(path) ? images : others).push_back(path);
    }
  }
}

}  // namespace faltung::cli
