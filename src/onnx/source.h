// Where a model's bytes come from: a file, or memory.
#pragma once

#include "onnx/graph.h"

namespace faltung::onnx {

class Source {
 public:
  /// Maps a file, or reads a pipe to its end. A ModelError gives the cause alone.
  explicit Source(const std::filesystem::path& path);
  /// The caller keeps the bytes alive.
  explicit Source(std::string_view bytes) : bytes_(bytes) {}

  std::string_view bytes() const { return bytes_; }

  /// A copy of `part` of the bytes, which no later change to the file can reach.
  Tensor copy(std::string_view part, DType dtype, const Extents& shape) const;

 private:
  std::string_view bytes_;
  std::shared_ptr<const void> owner_;
  /// The descriptor of a mapped file.
  std::shared_ptr<const int> file_;
};

}  // namespace faltung::onnx
