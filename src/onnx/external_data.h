// Tensors whose bytes lie in another file beside the model.
#pragma once

#include "onnx/graph.h"

namespace faltung::onnx {

/// Reads the tensor that `entries` ("location", "offset", "length") point to. Refuses a location
/// outside the model's folder, and a range that the file does not hold.
Tensor read_external(const std::filesystem::path& model,
                     const std::map<std::string, std::string>& entries, DType dtype,
                     const Extents& shape);

}  // namespace faltung::onnx
