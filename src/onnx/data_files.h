// The files of external data that saving a model makes, and later removes.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace faltung::onnx {

/// With the hash of its contents in its name, writing it cannot harm the model that is replaced.
std::string data_file_name(const std::filesystem::path& model, std::size_t hash);

/// The data files that an earlier save made for the model that is now at this path.
std::vector<std::filesystem::path> data_files_of(const std::filesystem::path& model);

/// Removes a data file, unless another file names it or links to it, or cannot be searched.
void remove_if_unused(const std::filesystem::path& data);

}  // namespace faltung::onnx
