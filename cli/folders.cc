#include "folders.h"

#include <faltung/io.h>
#include <utf8proc.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstdlib>
#include <map>
#include <memory>
#include <set>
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

bool is_picture(const fs::path& path, Formats formats) {
  if (fs::is_other(path)) return false;  // Reading a pipe would never end.
  const std::string extension = lower_extension(path);
  if (extension == ".jpg" || extension == ".jpeg" || extension == ".png") return true;
  const std::optional<ImageFormat> format = image_format(path);
  if (formats == Formats::jpeg_and_png)
    return format && (format->name == "JPEG" || format->name == "PNG");
  // A camera's raw file is a TIFF file whose first page is only a thumbnail.
  static const std::set<std::string> kRaw = {".arw", ".dng", ".nef", ".pef"};
  static const std::set<std::string> kOthers = {".bmp", ".gif", ".tif", ".tiff", ".webp"};
  return kOthers.contains(extension) || (format && format->is_read && !kRaw.contains(extension));
}

void find_images(const fs::path& folder, std::vector<std::string>& images,
                 std::vector<std::string>& others, Formats formats) {
  for (const fs::path& path : list_folder(folder)) {
    if (fs::is_directory(path)) {
      find_images(path, images, others, formats);
    } else {
      (is_picture(path, formats) ? images : others).push_back(path);
    }
  }
}

std::vector<std::string> notes_on_skipped(const std::vector<std::string>& files,
                                          const std::string& reason) {
  std::map<std::string, std::vector<std::string>> kinds;
  for (const std::string& file : files) kinds[lower_extension(file)].push_back(file);
  std::vector<std::string> notes;
  for (const auto& [extension, paths] : kinds) {
    const auto format = fs::is_regular_file(paths[0]) ? image_format(paths[0]) : std::nullopt;
    notes.push_back(fmt::format(
        "skipped {}{}: {}", paths[0],
        paths.size() > 1 ? fmt::format(" and {} more like it", paths.size() - 1) : "",
        format && !format->is_read ? format->name + " images are not read; convert them to JPEG"
                                   : reason));
  }
  return notes;
}

std::vector<std::string> pictures_and_arrays(const fs::path& folder) {
  std::vector<std::string> files;
  std::vector<std::string> others;
  find_images(folder, files, others);
  const auto is_array = [](const std::string& path) { return lower_extension(path) == ".npy"; };
  std::ranges::copy_if(others, std::back_inserter(files), is_array);
  std::erase_if(others, is_array);
  const std::vector<std::string> notes = notes_on_skipped(others, "not an image or a .npy file");
  if (files.empty()) {
    fail("{}: it holds no samples: no image or .npy file{}", folder.string(),
         notes.empty() ? "" : "; " + notes[0]);
  }
  for (const std::string& note : notes) report(note);
  return files;
}

}  // namespace faltung::cli
