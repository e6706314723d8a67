// How images are to be scaled and normalised, from the options or else the model's metadata.
#pragma once

#include <faltung/io.h>
#include <faltung/model.h>

#include <optional>
#include <string>
#include <vector>

#include "command.h"

namespace faltung::cli {

struct PreprocessFlags {
  std::string kind, mean, std;

  Option kind_option();
  Option mean_option();
  Option std_option();
  bool any() const { return !kind.empty() || !mean.empty() || !std.empty(); }
};

struct Preprocessing {
  /// Without one, an image keeps its size.
  std::optional<Fit> fit;
  std::vector<double> mean, std;
  /// The height and width for an input that leaves them free, if the model names any.
  std::vector<double> size;
  /// A letterbox of free size is a multiple of this.
  Int stride = 32;
  /// Whether a large image may be shrunk while it is decoded.
  bool may_shrink = true;
  /// Whether the user asked for any of it.
  bool is_asked = false;
};

/// `otherwise` is the kind to take if neither the options nor the model give one.
Preprocessing choose_preprocessing(const Model& model, const PreprocessFlags& flags,
                                   const std::string& otherwise = "");

}  // namespace faltung::cli
