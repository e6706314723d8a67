#include "io/safetensors.h"

#include <faltung/io.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>

#include "graph/check.h"
#include "graph/element_types.h"
#include "io/atomic_file.h"
#include "io/file.h"

namespace faltung::io {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr const char* kMetadata = "__metadata__";
constexpr std::size_t kWord = sizeof(std::uint64_t);

/// A parsed value takes fifty times the memory of its text, so this looks at the text first.
void check_limits(std::string_view header) {
  // The first is the format's own. A tensor has three levels, and about eight values.
  constexpr std::size_t kMostBytes = 100'000'000;
  constexpr int kDeepest = 64, kMostValues = 4'000'000;
  if (header.size() > kMostBytes) fail("its header has more than {} bytes", kMostBytes);
  int depth = 0, values = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < header.size(); ++i) {
    const char c = header[i];
    if (c == '"') in_string = !in_string;
    if (c == '\\') ++i;
    if (in_string) continue;
    if (c == ']' || c == '}') --depth;
    const bool opens = c == '[' || c == '{';
    if (opens && ++depth > kDeepest) fail("its header nests more than {} deep", kDeepest);
    if ((opens || c == ',') && ++values > kMostValues)
      fail("its header has more than {} values", kMostValues);
  }
}

Safetensors parse_header(std::string_view header, std::string_view data) {
  check_limits(header);
  Safetensors result;
  std::multimap<std::array<std::uint64_t, 2>, std::string> by_offset;
  const nlohmann::json entries = nlohmann::json::parse(header);
  for (const auto& [name, entry] : entries.items()) {
    if (name == kMetadata) {
      if (!entry.is_null()) entry.get_to(result.metadata);
    } else {
      result.tensors[name] = {entry.at("dtype"), entry.at("shape").get<Extents>(), {}};
      by_offset.emplace(entry.at("data_offsets").get<std::array<std::uint64_t, 2>>(), name);
    }
  }
  std::uint64_t position = 0;
  for (const auto& [offsets, name] : by_offset) {
    const auto [begin, end] = offsets;
    if (begin != position || end < begin) fail("it is damaged: \"{}\" has wrong offsets", name);
    if (end > data.size()) fail("it is truncated: the data of \"{}\" is cut short", name);
    result.tensors[name].bytes = data.substr(begin, end - begin);
    position = end;
  }
  if (position != data.size()) {
    fail("it is damaged: {} bytes follow the last tensor", data.size() - position);
  }
  return result;
}

}  // namespace

Safetensors::Entry safetensors_entry(const Tensor& tensor) {
  return {std::string(type_info(tensor.dtype()).safetensors),
          tensor.shape(),
          {static_cast<const char*>(tensor.data()), static_cast<std::size_t>(tensor.bytes())}};
}

Safetensors parse_safetensors(std::string_view file) {
  if (file.size() <= kWord || file[kWord] != '{') fail("it is not a safetensors file");
  std::uint64_t length = 0;
  std::memcpy(&length, file.data(), kWord);
  if (length > file.size() - kWord) fail("it is truncated or damaged: the header is cut short");
  try {
    return parse_header(file.substr(kWord, length), file.substr(kWord + length));
  } catch (const nlohmann::json::exception& error) {
    fail("its header is damaged: {}", error.what());
  }
}

void write_safetensors(const std::filesystem::path& path, const Safetensors& contents) {
  if (contents.tensors.contains(kMetadata)) fail("the format reserves the name {}", kMetadata);
  // With the widest elements first, every tensor is aligned for a reader that maps the file.
  std::multimap<std::int64_t, std::string> by_width;
  for (const auto& [name, entry] : contents.tensors) {
    by_width.emplace(-find_type(&ElementType::safetensors, entry.dtype)->bytes, name);
  }

  nlohmann::json entries = {{kMetadata, contents.metadata}};
  std::vector<std::string_view> parts(2);
  std::uint64_t position = 0;
  for (const auto& [width, name] : by_width) {
    const auto& [dtype, shape, bytes] = contents.tensors.at(name);
    entries[name] = {
        {"dtype", dtype}, {"shape", shape}, {"data_offsets", {position, position + bytes.size()}}};
    position += bytes.size();
    parts.push_back(bytes);
  }
  std::string header;
  try {
    header = entries.dump();
  } catch (const nlohmann::json::exception& error) {
    fail("names and metadata must be UTF-8: {}", error.what());
  }
  header.resize((header.size() + kWord - 1) / kWord * kWord, ' ');
  const auto length = std::bit_cast<std::array<char, kWord>>(std::uint64_t{header.size()});
  parts[0] = {length.data(), length.size()};
  parts[1] = header;
  write_atomically(path, parts);
}

}  // namespace faltung::io

namespace faltung {

std::map<std::string, Tensor> load_safetensors(const std::filesystem::path& path) {
  return in_context(path.string(), [&] {
    const std::string bytes = io::read_file(path);
    std::map<std::string, Tensor> tensors;
    for (const auto& [name, entry] : io::parse_safetensors(bytes).tensors) {
      const ElementType* type = find_type(&ElementType::safetensors, entry.dtype);
      if (type == nullptr) fail("\"{}\" has the type {}, which Faltung lacks", name, entry.dtype);
      double expected = static_cast<double>(type->bytes);
      for (const std::int64_t size : entry.shape) expected *= static_cast<double>(size);
      if (expected != static_cast<double>(entry.bytes.size()))
        fail("it is damaged: \"{}\" has the shape {}, but {} bytes", name, entry.shape,
             entry.bytes.size());
      Tensor& tensor = tensors[name] = Tensor::empty(type->dtype, entry.shape);
      std::ranges::copy(entry.bytes, static_cast<char*>(tensor.mutable_data()));
    }
    return tensors;
  });
}

void save_safetensors(const std::filesystem::path& path,
                      const std::map<std::string, Tensor>& tensors) {
  in_context(path.string(), [&] {
    io::Safetensors contents;
    std::vector<Tensor> on_host;
    for (const auto& [name, tensor] : tensors)
      contents.tensors[name] = io::safetensors_entry(on_host.emplace_back(tensor.to("cpu")));
    io::write_safetensors(path, contents);
  });
}

}  // namespace faltung
