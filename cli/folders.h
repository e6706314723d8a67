// Finding the files in a folder of data.
#pragma once

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

namespace faltung::cli {

std::ifstream open_file(const std::filesystem::path& path);

/// A file's name in Unicode's composed form, since macOS stores an accent apart from its letter.
std::string composed_name(const std::filesystem::path& path);
std::string lower_extension(const std::filesystem::path& path);

/// What a folder holds, sorted, without hidden entries such as .DS_Store and ._photo.jpg.
std::vector<std::filesystem::path> list_folder(const std::filesystem::path& folder);

/// By name or by content: an empty "cat.jpg" is a damaged image, and a JPEG "cat" is a good one.
bool is_picture(const std::filesystem::path& path);
/// Adds each file at any depth below a folder to `images` or to `others`.
void find_images(const std::filesystem::path& folder, std::vector<std::string>& images,
                 std::vector<std::string>& others);

}  // namespace faltung::cli
