// The safetensors format: the length of a JSON header, that header, and the tensors' bytes.
#pragma once

#include <faltung/tensor.h>

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

namespace faltung::io {

/// A file's contents. It does not own the tensors' bytes.
struct Safetensors {
  struct Entry {
    std::string dtype;  ///< as the format spells it, since it has types that we lack
    Extents shape;
    std::string_view bytes;
  };
  std::map<std::string, Entry> tensors;
  std::map<std::string, std::string> metadata;
};

Safetensors::Entry safetensors_entry(const Tensor& tensor);

// An Error from these gives the cause alone: the caller adds the path.

/// The entries' bytes tile the rest of the file exactly, but are not checked against their shapes.
Safetensors parse_safetensors(std::string_view file);
/// Writes atomically.
void write_safetensors(const std::filesystem::path& path, const Safetensors& contents);

}  // namespace faltung::io
