// What `faltung train` leaves in a model's metadata, for the commands that feed it images.
#pragma once

#include <faltung/model.h>

#include <map>
#include <string>
#include <vector>

namespace faltung::cli {

/// The metadata of a classifier with these labels, whose images are preprocessed as ImageNet's.
std::map<std::string, std::string> classifier_metadata(const std::vector<std::string>& labels);

/// The model's own class names, if it has any.
std::vector<std::string> stored_labels(const Model& model);
/// Whether the model asks for ImageNet's preprocessing. An Error if it asks for an unknown one.
bool stores_imagenet_preprocessing(const Model& model);

}  // namespace faltung::cli
