#include "onnx/external_data.h"

#include <algorithm>
#include <charconv>

#include "graph/check.h"
#include "onnx/limits.h"
#include "onnx/source.h"

namespace faltung::onnx {
namespace {

namespace fs = std::filesystem;

bool is_inside(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

/// The file that `location` names, with every link followed.
fs::path locate(const fs::path& model, const std::string& location) {
  const fs::path relative = fs::path(location).lexically_normal();
  if (model.empty()) fail<ModelError>("its external data needs the model to be loaded by path");
  if (relative.empty()) fail<ModelError>("its external data has no location");
  if (relative.is_absolute() || *relative.begin() == "..") {
    fail<ModelError>("its external data \"{}\" is outside the model's folder", location);
  }
  const fs::path folder = fs::canonical(fs::absolute(model).parent_path());
  std::error_code error;
  fs::path file = fs::canonical(folder / relative, error);
  if (error) {
    fail<ModelError>("cannot open its external data {}: {}", (folder / relative).string(),
                     error.message());
  }
  // A Hugging Face cache links the model and its data into one folder of blobs.
  if (!is_inside(file, folder) && file.parent_path() != fs::canonical(model).parent_path()) {
    fail<ModelError>("its external data \"{}\" links outside the model's folder", location);
  }
  if (!fs::is_regular_file(file)) {
    fail<ModelError>("its external data \"{}\" is not a file", location);
  }
  return file;
}

Int byte_count(const std::map<std::string, std::string>& entries, const std::string& key,
               Int otherwise) {
  if (!entries.contains(key)) return otherwise;
  const std::string& digits = entries.at(key);
  const char* last = digits.data() + digits.size();
  Int count = 0;
  const auto [end, error] = std::from_chars(digits.data(), last, count);
  if (error != std::errc() || end != last || count < 0) {
    fail<ModelError>("its external data's {} \"{}\" is not a number of bytes", key, digits);
  }
  return count;
}

}  // namespace

Tensor ExternalData::read(const std::map<std::string, std::string>& entries, DType dtype,
                          const Extents& shape) {
  const std::string location = entries.contains("location") ? entries.at("location") : "";
  const fs::path file = locate(model_, location);
  for (const Int size : shape) {
    if (size < 0) fail<ModelError>("a tensor cannot have the shape {}", shape);
  }
  const Int bytes = (element_count(to_shape(shape)) * item_size(dtype)).value();
  if (const Int length = byte_count(entries, "length", bytes); length != bytes) {
    fail<ModelError>("its external data has {} bytes, but {}{} needs {}", length, dtype, shape,
                     bytes);
  }
  const Int offset = byte_count(entries, "offset", 0);
  const Source source = in_context(file.string(), [&] { return Source(file); });
  const Int size = std::ssize(source.bytes());
  if (offset > size - bytes) {
    fail<ModelError>("its {} bytes at offset {} run past the end of \"{}\", which has {}", bytes,
                     offset, location, size);
  }
  bytes_read_[file] += bytes;
  if (bytes_read_[file] / kMostRereads > size) {
    fail<ModelError>("the tensors read \"{}\" more than {} times over", location, kMostRereads);
  }
  return source.copy(source.bytes().substr(offset, bytes), dtype, shape);
}

}  // namespace faltung::onnx
