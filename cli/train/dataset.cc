#include "train/dataset.h"

#include <faltung/io.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <string_view>

#include "folders.h"
#include "json.h"
#include "train/draws.h"
#include "train/parallel.h"

namespace faltung::cli {
namespace {

namespace fs = std::filesystem;

constexpr Int kImagesPerValidationImage = 5;

std::uint64_t combine(std::uint64_t a, std::uint64_t b) {
  return Draws{static_cast<Int>(a), static_cast<Int>(b)}.next();
}

void add_class(Dataset& data, const fs::path& folder, const std::vector<std::string>& images,
               Int seed) {
  const std::string name = composed_name(folder);
  if (!is_utf8(name) || name.find_first_of("\r\n") != std::string::npos) {
    fail("{}: a class's name must be one line of UTF-8 text; rename the folder", folder.string());
  }
  if (!data.labels.empty() && data.labels.back() == name) {
    fail("{}: two folders have this name, with the accents encoded differently; merge them",
         folder.string());
  }
  const Int count = std::ssize(images);
  if (count < 2) {
    fail("{}: a class needs at least 2 images, to train and to validate, and this has 1",
         folder.string());
  }
  const Int label = std::ssize(data.labels);
  const Int held_back = std::max<Int>(count / kImagesPerValidationImage, 1);
  const std::vector<Int> order = Draws{seed, kSplit, label}.permutation(count);
  for (Int i = 0; i < count; ++i) {
    (order[i] < held_back ? data.validation : data.training).push_back({images[i], label});
  }
  data.labels.push_back(name);
}

/// Decodes every image, and gives the data set's digest.
std::uint64_t check_images(const Dataset& data, int threads) {
  std::vector<const Example*> examples;
  for (const Example& example : data.training) examples.push_back(&example);
  for (const Example& example : data.validation) examples.push_back(&example);
  std::vector<std::uint64_t> digests(examples.size());
  std::vector<std::string> faults(examples.size());
  in_parallel(std::ssize(examples), threads, [&](Int i) {
    try {
      load_image(examples[i]->path, 1);
      digests[i] = combine(digest_file(examples[i]->path), examples[i]->label);
    } catch (const Error& error) {
      faults[i] = error.what();
    }
  });

  std::erase(faults, "");
  std::string lines;
  for (const std::string& fault : faults) lines += fault + "\n";
  if (!faults.empty()) {
    fail("{}Nothing was trained. Mend or remove {}.", lines,
         faults.size() == 1 ? "this image" : fmt::format("these {} images", faults.size()));
  }
  std::uint64_t digest = 0;
  for (const std::string& label : data.labels) digests.push_back(std::hash<std::string>()(label));
  for (const std::uint64_t part : digests) digest = combine(digest, part);
  return digest;
}

/// A data set that is already split would otherwise teach the model to tell "train" from "val".
void refuse_splits(const std::string& directory) {
  const auto holds_classes = [](const fs::path& path) {
    return fs::is_directory(path) &&
           std::ranges::count_if(list_folder(path),
                                 [](const fs::path& p) { return fs::is_directory(p); }) > 1;
  };
  for (const char* name : {"train", "Train", "training", "Training"}) {
    const fs::path split = fs::path(directory) / name;
    if (!holds_classes(split)) continue;
    fail("{}: its folders look like the parts of a split, not like classes; give --data {}",
         directory, split.string());
  }
}

/// A note for each extension, so that a stray text file hides no folder of HEIC photos.
void note_skipped(Dataset& data, const std::vector<std::string>& files) {
  std::map<std::string, std::vector<std::string>> kinds;
  for (const std::string& file : files) kinds[lower_extension(file)].push_back(file);
  for (const auto& [extension, paths] : kinds) {
    data.notes.push_back(fmt::format(
        "skipped {}{}: not a JPEG or PNG image in a class's folder", paths[0],
        paths.size() > 1 ? fmt::format(" and {} more like it", paths.size() - 1) : std::string()));
  }
  data.skipped = std::ssize(files);
}

}  // namespace

Dataset read_dataset(const std::string& directory, Int seed, int threads) {
  refuse_splits(directory);
  Dataset data;
  std::vector<std::string> others;
  for (const fs::path& path : list_folder(directory)) {
    if (!fs::is_directory(path)) {
      others.push_back(path);
      continue;
    }
    std::vector<std::string> images;
    find_images(path, images, others);
    if (images.empty()) {
      data.notes.push_back(path.string() + ": it holds no JPEG or PNG image, so it is no class");
    } else {
      add_class(data, path, images, seed);
    }
  }
  if (data.labels.size() < 2) {
    fail("{}: expected a folder of JPEG or PNG images for each of at least 2 classes, and found {}",
         directory, data.labels.empty() ? "none" : "only \"" + data.labels[0] + "\"");
  }
  note_skipped(data, others);
  data.digest = check_images(data, threads);
  return data;
}

std::uint64_t digest_file(const std::string& path) {
  std::ifstream file = open_file(path);
  std::string block(1 << 16, '\0');
  std::uint64_t digest = 0;
  while (const std::size_t count = file.read(block.data(), std::ssize(block)).gcount()) {
    digest = combine(digest, std::hash<std::string_view>()({block.data(), count}));
  }
  return digest;
}

}  // namespace faltung::cli
