// From a Graph to a file. What is small is encoded in memory. The fields that hold weights are only
// framed, so that no weight is copied.
#include <algorithm>
#include <deque>
#include <limits>
#include <protozero/pbf_writer.hpp>

#include "graph/check.h"
#include "io/atomic_file.h"
#include "onnx/data_files.h"
#include "onnx/graph.h"
#include "onnx/schema.h"

namespace faltung::onnx {
namespace {

namespace fs = std::filesystem;
using Writer = protozero::pbf_writer;
using Parts = std::vector<std::string_view>;

constexpr Int kLargestFile = std::numeric_limits<int>::max();
/// Smaller tensors stay in the model, where shape inference can read them.
constexpr Int kSmallestExternal = 1024;
/// The first version in which an initializer need not be an input.
constexpr Int kOldestIr = 4;

std::string_view bytes_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()), static_cast<std::size_t>(tensor.bytes())};
}

Int total_size(const Parts& parts) {
  Int size = 0;
  for (const std::string_view part : parts) size += std::ssize(part);
  return size;
}

/// The tag and the length that start a field of bytes or a message.
std::string frame(std::uint32_t field, Int length) {
  std::string bytes(1, static_cast<char>(field * 8 + 2));
  for (; length >= 128; length /= 128) bytes += static_cast<char>(length % 128 + 128);
  return bytes + static_cast<char>(length);
}

/// The message that `fill` writes.
std::string message(const std::function<void(Writer&)>& fill) {
  std::string bytes;
  Writer out(bytes);
  fill(out);
  return bytes;
}

/// A tensor as the file has it.
struct Packed {
  /// The fields of its shape and type.
  std::string head;
  Tensor data;

  explicit Packed(const StoredTensor& stored) : data(stored()) {
    Writer out(head);
    for (const Int size : data.shape()) out.add_int64(schema::tensor::dims, size);
    const NarrowType* narrow = stored.narrow;
    out.add_int64(schema::tensor::type,
                  narrow != nullptr ? narrow->number : element_number(data.dtype()));
    if (narrow != nullptr) data = narrow->pack(data);
  }
};
using Tensors = std::map<std::string, Packed>;

std::string entry(const std::string& key, const std::string& value) {
  return message([&](Writer& out) {
    out.add_string(schema::entry::key, key);
    out.add_string(schema::entry::value, value);
  });
}

std::string encode_without_initializers(const Graph& graph);

/// Returns the field that it went to.
std::uint32_t put(const std::string& name, const Attribute& value, Writer& out) {
  namespace field = schema::attribute;
  if (const auto* integer = std::get_if<Int>(&value)) {
    out.add_int64(field::integer, *integer);
    return field::integer;
  }
  if (const auto* real = std::get_if<double>(&value)) {
    out.add_float(field::real, static_cast<float>(*real));
    return field::real;
  }
  if (const auto* string = std::get_if<std::string>(&value)) {
    out.add_string(field::string, *string);
    return field::string;
  }
  if (const auto* integers = std::get_if<Extents>(&value)) {
    for (const Int each : *integers) out.add_int64(field::integers, each);
    return field::integers;
  }
  if (const auto* reals = std::get_if<std::vector<float>>(&value)) {
    for (const float each : *reals) out.add_float(field::reals, each);
    return field::reals;
  }
  if (const auto* strings = std::get_if<std::vector<std::string>>(&value)) {
    for (const std::string& each : *strings) out.add_string(field::strings, each);
    return field::strings;
  }
  if (const auto* stored = std::get_if<StoredTensor>(&value)) {
    const Packed tensor(*stored);
    const std::string head = tensor.head + frame(schema::tensor::raw, tensor.data.bytes());
    out.add_bytes_vectored(field::tensor, head, bytes_of(tensor.data));
    return field::tensor;
  }
  if (const auto* type = std::get_if<EncodedType>(&value)) {
    out.add_bytes(field::type_proto, type->bytes);
    return field::type_proto;
  }
  if (const auto* graph = std::get_if<Subgraph>(&value)) {
    out.add_bytes(field::graph, encode_without_initializers(**graph));
    return field::graph;
  }
  fail<ModelError>("the attribute \"{}\" is of a kind that cannot be written", name);
}

std::string encode(const Node& node, const std::string& name) {
  namespace field = schema::node;
  return message([&](Writer& out) {
    for (const std::string& input : node.inputs) out.add_string(field::input, input);
    for (const std::string& output : node.outputs) out.add_string(field::output, output);
    out.add_string(field::name, name);
    out.add_string(field::op, node.op);
    if (!node.domain.empty()) out.add_string(field::domain, node.domain);
    for (const auto& each : node.attributes) {
      out.add_bytes(field::attribute, message([&](Writer& attribute) {
                      attribute.add_string(schema::attribute::name, each.first);
                      const std::uint32_t kind = put(each.first, each.second, attribute);
                      attribute.add_int64(schema::attribute::type,
                                          schema::attribute::type_of(kind));
                    }));
    }
  });
}

std::string encode(const Size& size) {
  return message([&](Writer& out) {
    if (size.known()) out.add_int64(schema::axis::size, size.value());
    // ONNX has no formulas, and Size::unknown()'s names mean nothing outside this process.
    const std::optional<std::string> name = size.name();
    if (name && !name->starts_with('?')) out.add_string(schema::axis::name, *name);
  });
}

std::string encode(const Declaration& value) {
  const std::string shape = message([&](Writer& out) {
    for (const Size& size : value.shape.value_or(Shape())) {
      out.add_bytes(schema::shape::axis, encode(size));
    }
  });
  const std::string tensor = message([&](Writer& out) {
    out.add_int64(schema::tensor_type::element, value.element_type);
    if (value.shape) out.add_bytes(schema::tensor_type::shape, shape);
  });
  const std::string type = value.element_type == 0 || !value.other_type.empty()
                               ? value.other_type
                               : frame(schema::type::tensor, std::ssize(tensor)) + tensor;
  return message([&](Writer& out) {
    out.add_string(schema::value_info::name, value.name);
    if (!type.empty()) out.add_bytes(schema::value_info::type, type);
  });
}

std::string encode_without_initializers(const Graph& graph) {
  namespace field = schema::graph;
  return message([&](Writer& out) {
    Names names;
    for (const Node& node : graph.nodes) {
      out.add_bytes(field::node, encode(node, claim_name(node.name, names)));
    }
    out.add_string(field::name, graph.header.name.empty() ? "graph" : graph.header.name);
    for (const Declaration& input : graph.inputs) out.add_bytes(field::input, encode(input));
    for (const Declaration& output : graph.outputs) out.add_bytes(field::output, encode(output));
  });
}

std::string encode(const Header& header) {
  namespace field = schema::model;
  return message([&](Writer& out) {
    out.add_int64(field::ir_version, std::max(header.ir_version, kOldestIr));
    out.add_string(field::producer, "faltung");
    for (const auto& each : header.opsets) {
      out.add_bytes(field::opset, message([&](Writer& opset) {
                      opset.add_string(schema::opset::domain, each.first);
                      opset.add_int64(schema::opset::version, each.second);
                    }));
    }
    for (const auto& [key, value] : header.metadata) {
      out.add_bytes(field::metadata, entry(key, value));
    }
  });
}

/// The bytes of the two files, which point into the tensors.
class Encoding {
 public:
  /// With a `location`, the large tensors go to the data file of that name.
  Encoding(const Graph& graph, const Tensors& tensors, const std::string& location) {
    model_ = {{}, keep(encode_without_initializers(graph))};
    for (const auto& [name, tensor] : tensors) add(name, tensor, location);
    model_[0] = keep(frame(schema::model::graph, total_size(model_)));
    // The opsets come last, which is how a reader knows that the file is whole.
    model_.push_back(keep(encode(graph.header)));
  }

  const Parts& model() const { return model_; }
  const Parts& data() const { return data_; }

 private:
  std::string_view keep(std::string bytes) { return kept_.emplace_back(std::move(bytes)); }

  void add(const std::string& name, const Packed& packed, const std::string& location) {
    const Tensor& tensor = packed.data;
    std::string head = packed.head;
    Writer out(head);
    out.add_string(schema::tensor::name, name);
    Parts parts;
    if (location.empty() || tensor.bytes() < kSmallestExternal) {
      parts = {keep(head + frame(schema::tensor::raw, tensor.bytes())), bytes_of(tensor)};
    } else {
      // Aligned, for readers that map the file.
      constexpr Int kAlignment = 64;
      data_.push_back(keep(std::string((kAlignment - offset_ % kAlignment) % kAlignment, '\0')));
      offset_ += std::ssize(data_.back());
      out.add_bytes(schema::tensor::external, entry("location", location));
      out.add_bytes(schema::tensor::external, entry("offset", std::to_string(offset_)));
      out.add_bytes(schema::tensor::external, entry("length", std::to_string(tensor.bytes())));
      out.add_int64(schema::tensor::location, schema::tensor::kExternal);
      data_.push_back(bytes_of(tensor));
      offset_ += tensor.bytes();
      parts = {keep(head)};
    }
    model_.push_back(keep(frame(schema::graph::initializer, total_size(parts))));
    model_.insert(model_.end(), parts.begin(), parts.end());
  }

  std::deque<std::string> kept_;
  Parts model_, data_;
  Int offset_ = 0;
};

std::size_t hash_of(const Tensors& tensors) {
  std::size_t hash = 0;
  for (const auto& [name, tensor] : tensors) {
    hash = hash * 31 + std::hash<std::string_view>()(bytes_of(tensor.data));
  }
  return hash;
}

Tensors packed_initializers(const Graph& graph) {
  Tensors tensors;
  for (const auto& [name, stored] : graph.initializers) tensors.emplace(name, stored);
  return tensors;
}

}  // namespace

void write_graph(const Graph& graph, const fs::path& path, bool external_data) {
  // The data belongs beside the file itself, not beside a link to it.
  const fs::path target = io::write_target(path);
  const Tensors tensors = packed_initializers(graph);
  auto encoding = std::make_unique<Encoding>(graph, tensors, "");
  std::string location;
  if (external_data || total_size(encoding->model()) > kLargestFile) {
    location = data_file_name(target, hash_of(tensors));
    encoding = std::make_unique<Encoding>(graph, tensors, location);
  }

  const std::vector<fs::path> old_data = data_files_of(target);
  const fs::path data = target.parent_path() / location;
  std::error_code harmless;
  const bool is_new = !fs::exists(data, harmless);
  if (!encoding->data().empty()) io::write_atomically(data, encoding->data());
  try {
    io::write_atomically(target, encoding->model());
  } catch (const Error&) {
    if (is_new) remove_if_unused(data);
    throw;
  }
  std::ranges::for_each(old_data, remove_if_unused);
}

std::string encode_graph(const Graph& graph) {
  const Tensors tensors = packed_initializers(graph);
  const Encoding encoding(graph, tensors, "");
  if (total_size(encoding.model()) > kLargestFile)
    fail<ModelError>("it takes more than {} bytes", kLargestFile);
  std::string bytes;
  for (const std::string_view part : encoding.model()) bytes += part;
  return bytes;
}

}  // namespace faltung::onnx
