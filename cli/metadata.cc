#include "metadata.h"

#include <iomanip>
#include <sstream>

#include "command.h"
#include "labels.h"

namespace faltung::cli {
namespace {

constexpr const char* kLabels = "faltung.labels";
constexpr const char* kPreprocess = "faltung.preprocess";

}  // namespace

std::map<std::string, std::string> classifier_metadata(const Model& model,
                                                       const std::vector<std::string>& labels) {
  std::string lines;
  for (const std::string& label : labels) lines += label + "\n";
  std::map<std::string, std::string> metadata = {{kLabels, lines}, {kPreprocess, "imagenet"}};
  if (!model.metadata().contains("names")) return metadata;
  // Ultralytics would otherwise go on showing the old ones.
  std::ostringstream names;
  for (std::size_t i = 0; i < labels.size(); ++i)
    names << (i == 0 ? "{" : ", ") << i << ": " << std::quoted(labels[i]);
  metadata["names"] = names.str() + "}";
  return metadata;
}

std::vector<std::string> stored_labels(const Model& model) {
  if (!model.metadata().contains(kLabels)) return python_labels(stored_text(model, {"names"}));
  std::istringstream lines(model.metadata().at(kLabels));
  std::vector<std::string> labels;
  for (std::string line; std::getline(lines, line);) labels.push_back(line);
  return labels;
}

std::string stored_text(const Model& model, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (model.metadata().contains(key)) return model.metadata().at(key);
  }
  return "";
}

}  // namespace faltung::cli
