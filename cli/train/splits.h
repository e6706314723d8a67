// Data sets that come as DIR/train/CLASS and DIR/val/CLASS, under whatever names.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace faltung::cli {

struct Splits {
  /// The folders of classes. For a data set that is not split, the first is its own folder.
  std::filesystem::path training, validation{};
  std::vector<std::string> notes{};
};
Splits find_splits(const std::filesystem::path& directory);

}  // namespace faltung::cli
