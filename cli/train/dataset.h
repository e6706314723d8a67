// A data set of one folder of images for each class. Only the files' names are kept in memory.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "command.h"
#include "folders.h"

namespace faltung::cli {

struct Example {
  std::string path;
  Int label;  ///< a position in Dataset::labels
};

struct Dataset {
  std::vector<std::string> labels;  ///< the folders' names, sorted
  std::vector<Example> training, validation;
  bool is_held_back = true;  ///< false if the validation images have a folder of their own
  /// Changes with any label or image, but not with where the data set lies.
  std::uint64_t digest = 0;
  Int skipped = 0;                 ///< visible files that are not images of a class
  std::vector<std::string> notes;  ///< about what was left out
};

/// Finds the images. Unless the folders are already split, it holds a fifth of each class back for
/// validation. Every image is decoded once, so that damaged ones are all named before any training.
Dataset read_dataset(const std::string& directory, Int seed, int threads, Formats formats);

/// A hash of a file's bytes.
std::uint64_t digest_file(const std::string& path);

}  // namespace faltung::cli
