// What `faltung train` and Ultralytics leave in a model's metadata.
#pragma once

#include <faltung/model.h>

#include <map>
#include <string>
#include <vector>

namespace faltung::cli {

/// The metadata of a classifier with these labels, whose images are preprocessed as ImageNet's.
std::map<std::string, std::string> classifier_metadata(const Model& model,
                                                       const std::vector<std::string>& labels);

/// The model's own class names, if it has any.
std::vector<std::string> stored_labels(const Model& model);
/// The entry under the first of these keys that it has; otherwise empty.
std::string stored_text(const Model& model, std::initializer_list<const char*> keys);

}  // namespace faltung::cli
