#include "train/splits.h"

#include <algorithm>
#include <cctype>
#include <set>
#include <sstream>

#include "command.h"
#include "folders.h"

namespace faltung::cli {
namespace {

namespace fs = std::filesystem;

/// In the order in which they are preferred for validation.
enum class Role : std::uint8_t { validation, test, training, other };

struct Part {
  fs::path path;
  Role role;
  std::set<std::string> classes;
};

/// By the words of a name such as "seg_train", "TrainingSet" or "val2017".
Role role_of(const std::string& name) {
  std::string spaced;
  for (unsigned char last = 0; const unsigned char c : name) {
    if (std::isupper(c) != 0 && std::islower(last) != 0) spaced += ' ';
    spaced += std::isalpha(c) != 0 ? static_cast<char>(std::tolower(c)) : ' ';
    last = c;
  }
  std::istringstream words(spaced);
  for (std::string word; words >> word;) {
    for (const std::string_view ending : {"set", "data"}) {
      if (word.ends_with(ending)) word.erase(word.size() - ending.size());
    }
    if (word == "train" || word == "training" || word == "trn") return Role::training;
    if (word == "val" || word == "valid" || word == "validation" || word == "dev" || word == "eval")
      return Role::validation;
    if (word == "test" || word == "testing" || word == "holdout") return Role::test;
  }
  return Role::other;
}

std::vector<Part> list_parts(const fs::path& directory) {
  std::vector<Part> parts;
  for (const fs::path& path : list_folder(directory)) {
    if (!fs::is_directory(path) || path.filename() == "__MACOSX") continue;
    Part& part = parts.emplace_back(Part{path, role_of(path.filename()), {}});
    // An archive often unpacks as seg_train/seg_train.
    const std::vector<fs::path> inside = list_folder(path);
    if (inside.size() == 1 && fs::is_directory(inside[0]) &&
        inside[0].filename() == path.filename())
      part.path = inside[0];
    for (const fs::path& each : list_folder(part.path)) {
      if (fs::is_directory(each)) part.classes.insert(composed_name(each));
    }
  }
  return parts;
}

bool holds_images(const fs::path& folder) {
  std::vector<std::string> images, others;
  find_images(folder, images, others);
  return !images.empty();
}

}  // namespace

Splits find_splits(const fs::path& directory) {
  std::vector<Part> parts = list_parts(directory);
  const auto trains = [](const Part& part) {
    return part.role == Role::training && part.classes.size() > 1;
  };
  const auto found = std::ranges::find_if(parts, trains);
  if (found == parts.end()) {
    const auto is_alike = [&](const Part& part) {
      return part.classes.size() > 1 && part.classes == parts[0].classes;
    };
    if (parts.size() < 2 || !std::ranges::all_of(parts, is_alike)) return {directory};
    return {directory,
            {},
            {fmt::format("{}: its folders are taken as the classes, though all have the same "
                         "subfolders; if those are the classes, give --data {}",
                         directory.string(), parts[0].path.string())}};
  }
  const Part training = std::move(*found);
  parts.erase(found);
  const auto has_its_classes = [&](const Part& part) {
    return !part.classes.empty() && std::ranges::any_of(part.classes, [&](const std::string& name) {
      return training.classes.contains(name);
    });
  };
  const auto is_held_out = [](const Part& part) { return part.role <= Role::test; };
  const auto has_images = [](const Part& part) { return holds_images(part.path); };
  if (std::ranges::none_of(parts, is_held_out) && std::ranges::any_of(parts, has_images)) {
    // Beside "car" and "bus", "train" is a class.
    if (std::ranges::none_of(parts, has_its_classes)) return {directory};
    fail(
        "{}: its folders may be classes, or the parts of a split; give --data {}, or rename that "
        "folder",
        directory.string(), training.path.string());
  }

  Splits splits{training.path};
  std::ranges::stable_sort(parts, {}, &Part::role);
  for (const Part& part : parts) {
    if (trains(part))
      fail("{}: both {} and {} look like the training set; give one of them as --data",
           directory.string(), training.path.string(), part.path.string());
    if (splits.validation.empty() && is_held_out(part) && has_its_classes(part)) {
      splits.validation = part.path;
    } else {
      splits.notes.push_back(part.path.string() + ": it is not used");
    }
  }
  splits.notes.insert(
      splits.notes.begin(),
      fmt::format("the data set is split: training on {}, and validating on {}",
                  splits.training.string(),
                  splits.validation.empty() ? "a fifth of it" : splits.validation.string()));
  return splits;
}

}  // namespace faltung::cli
