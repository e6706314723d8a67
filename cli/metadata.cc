#include "metadata.h"

#include <sstream>

#include "command.h"

namespace faltung::cli {
namespace {

constexpr const char* kLabels = "faltung.labels";
constexpr const char* kPreprocess = "faltung.preprocess";

}  // namespace

std::map<std::string, std::string> classifier_metadata(const std::vector<std::string>& labels) {
  std::string lines;
  for (const std::string& label : labels) lines += label + "\n";
  return {{kLabels, lines}, {kPreprocess, "imagenet"}};
}

std::vector<std::string> stored_labels(const Model& model) {
  if (!model.metadata().contains(kLabels)) return {};
  std::istringstream lines(model.metadata().at(kLabels));
  std::vector<std::string> labels;
  for (std::string line; std::getline(lines, line);) labels.push_back(line);
  return labels;
}

bool stores_imagenet_preprocessing(const Model& model) {
  if (!model.metadata().contains(kPreprocess)) return false;
  if (const std::string& kind = model.metadata().at(kPreprocess); kind != "imagenet") {
    fail("the model's metadata asks for the preprocessing \"{}\", which is unknown", kind);
  }
  return true;
}

}  // namespace faltung::cli
