// Finding the files in a folder of data.
#pragma once

#include <cstdint>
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

/// A training run that the first recipe began saw only JPEG and PNG files.
enum class Formats : std::uint8_t { all, jpeg_and_png };

/// By name or by content: an empty "cat.jpg" is a damaged image, and a JPEG "cat" is a good one.
bool is_picture(const std::filesystem::path& path, Formats formats = Formats::all);
/// Adds each file at any depth below a folder to `images` or to `others`.
void find_images(const std::filesystem::path& folder, std::vector<std::string>& images,
                 std::vector<std::string>& others, Formats formats = Formats::all);
/// A note for each extension, so that a stray text file hides no folder of HEIC photos.
std::vector<std::string> notes_on_skipped(const std::vector<std::string>& files,
                                          const std::string& reason);
/// The pictures and .npy files at any depth below a folder. It reports the others.
std::vector<std::string> pictures_and_arrays(const std::filesystem::path& folder);

}  // namespace faltung::cli
