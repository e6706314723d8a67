// Fitting an image to a model's input.
#pragma once

#include <string>

#include "inputs.h"

namespace faltung::cli {

/// The image with the input's channels, layout and type: floats from 0 to 1, or uint8 to 255.
Tensor read_image(const std::string& path, const Input& input, bool imagenet);

}  // namespace faltung::cli
