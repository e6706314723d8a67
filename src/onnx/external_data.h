// Tensors whose bytes lie in another file beside the model.
#pragma once

#include "onnx/graph.h"

namespace faltung::onnx {

class ExternalData {
 public:
  /// The path is empty for a model that is in no file.
  explicit ExternalData(std::filesystem::path model) : model_(std::move(model)) {}

  /// Reads the tensor that `entries` ("location", "offset", "length") point to. Refuses a location
  /// outside the model's folder, and a range that the file does not hold.
  Tensor read(const std::map<std::string, std::string>& entries, DType dtype, const Extents& shape);

 private:
  std::filesystem::path model_;
  std::map<std::filesystem::path, Int> bytes_read_;
};

}  // namespace faltung::onnx
