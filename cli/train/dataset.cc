#include "train/dataset.h"

#include <faltung/io.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string_view>

#include "folders.h"
#include "json.h"
#include "train/draws.h"
#include "train/parallel.h"
#include "train/splits.h"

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
  if (count < 2 && data.is_held_back) {
    fail("{}: a class needs at least 2 images, to train and to validate, and this has 1",
         folder.string());
  }
  const Int label = std::ssize(data.labels);
  const Int held_back = data.is_held_back ? std::max<Int>(count / kImagesPerValidationImage, 1) : 0;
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
      load_image(examples[i]->path, 1, 1);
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

void add_validation_class(Dataset& data, const fs::path& folder,
                          const std::vector<std::string>& images) {
  const auto label = std::ranges::find(data.labels, composed_name(folder));
  if (label == data.labels.end()) fail("{}: the training set has no such class", folder.string());
  for (const std::string& image : images)
    data.validation.push_back({image, label - data.labels.begin()});
}

}  // namespace

Dataset read_dataset(const std::string& directory, Int seed, int threads, Formats formats) {
  const Splits splits = formats == Formats::all ? find_splits(directory) : Splits{directory};
  Dataset data;
  data.notes = splits.notes;
  data.is_held_back = splits.validation.empty();
  std::vector<std::string> others;
  const auto for_each_class = [&](const fs::path& part, const auto& add) {
    for (const fs::path& path : list_folder(part)) {
      if (!fs::is_directory(path)) {
        others.push_back(path);
        continue;
      }
      std::vector<std::string> images;
      find_images(path, images, others, formats);
      if (images.empty()) {
        data.notes.push_back(path.string() + ": it holds no image, so it is no class");
      } else {
        add(path, images);
      }
    }
  };
  for_each_class(splits.training, [&](const auto& path, const auto& images) {
    add_class(data, path, images, seed);
  });
  if (data.labels.size() < 2) {
    fail("{}: expected a folder of images for each of at least 2 classes, and found {}",
         splits.training.string(),
         data.labels.empty() ? "none" : "only \"" + data.labels[0] + "\"");
  }
  if (!data.is_held_back) {
    for_each_class(splits.validation, [&](const auto& path, const auto& images) {
      add_validation_class(data, path, images);
    });
    if (data.validation.empty())
      fail("{}: it holds no images to validate on", splits.validation.string());
  }
  std::ranges::copy(notes_on_skipped(others, "not an image in a class's folder"),
                    std::back_inserter(data.notes));
  data.skipped = std::ssize(others);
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
