// From a Graph to a file. Protobuf would hold a copy of every weight, so it encodes only what is
// small, and the fields that hold weights are framed here.
#include <faltung_onnx.pb.h>

#include <algorithm>
#include <deque>
#include <limits>

#include "graph/check.h"
#include "io/atomic_file.h"
#include "io/file.h"
#include "onnx/graph.h"

namespace faltung::onnx {
namespace {

namespace fs = std::filesystem;
using Parts = std::vector<std::string_view>;
using Tensors = std::map<std::string, Tensor>;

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
std::string frame(int field, Int length) {
  std::string bytes(1, static_cast<char>(field * 8 + 2));
  for (; length >= 128; length /= 128) bytes += static_cast<char>(length % 128 + 128);
  return bytes + static_cast<char>(length);
}

proto::TensorProto describe(const Tensor& tensor) {
  proto::TensorProto result;
  result.set_data_type(static_cast<int>(element_number(tensor.dtype())));
  result.mutable_dims()->Assign(tensor.shape().begin(), tensor.shape().end());
  return result;
}

void put(const Attribute& value, proto::AttributeProto& out) {
  using Kind = proto::AttributeProto;
  if (const auto* integer = std::get_if<Int>(&value)) {
    out.set_type(Kind::INT);
    out.set_i(*integer);
  } else if (const auto* real = std::get_if<double>(&value)) {
    out.set_type(Kind::FLOAT);
    out.set_f(static_cast<float>(*real));
  } else if (const auto* string = std::get_if<std::string>(&value)) {
    out.set_type(Kind::STRING);
    out.set_s(*string);
  } else if (const auto* integers = std::get_if<Extents>(&value)) {
    out.set_type(Kind::INTS);
    out.mutable_ints()->Assign(integers->begin(), integers->end());
  } else if (const auto* reals = std::get_if<std::vector<float>>(&value)) {
    out.set_type(Kind::FLOATS);
    out.mutable_floats()->Assign(reals->begin(), reals->end());
  } else if (const auto* stored = std::get_if<StoredTensor>(&value)) {
    const Tensor tensor = (*stored)();
    out.set_type(Kind::TENSOR);
    *out.mutable_t() = describe(tensor);
    out.mutable_t()->set_raw_data(std::string(bytes_of(tensor)));
  } else {
    fail<ModelError>("the attribute \"{}\" is of a kind that cannot be written", out.name());
  }
}

void put(const Declaration& value, proto::ValueInfoProto& out) {
  out.set_name(value.name);
  proto::TypeProto::Tensor& type = *out.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<int>(value.element_type));
  if (!value.shape) return;
  proto::TensorShapeProto& shape = *type.mutable_shape();
  for (const Size& size : *value.shape) {
    auto& axis = *shape.add_dim();
    if (size.known()) axis.set_dim_value(size.value());
    // ONNX has no formulas, and Size::unknown()'s names mean nothing outside this process.
    if (const auto name = size.name(); name && !name->starts_with('?')) axis.set_dim_param(*name);
  }
}

std::string encode_without_initializers(const Graph& graph) {
  proto::GraphProto out;
  out.set_name(graph.header.name.empty() ? "graph" : graph.header.name);
  Names names;
  for (const Node& node : graph.nodes) {
    proto::NodeProto& target = *out.add_node();
    target.set_op_type(node.op);
    target.set_name(claim_name(node.name, names));
    for (const std::string& name : node.inputs) target.add_input(name);
    for (const std::string& name : node.outputs) target.add_output(name);
    for (const auto& [name, value] : node.attributes) {
      proto::AttributeProto& attribute = *target.add_attribute();
      attribute.set_name(name);
      put(value, attribute);
    }
  }
  for (const Declaration& input : graph.inputs) put(input, *out.add_input());
  for (const Declaration& output : graph.outputs) put(output, *out.add_output());
  return out.SerializeAsString();
}

void put(const std::string& key, const std::string& value, proto::StringStringEntryProto& out) {
  out.set_key(key);
  out.set_value(value);
}

std::string encode(const Header& header) {
  proto::ModelProto out;
  out.set_ir_version(std::max(header.ir_version, kOldestIr));
  out.set_producer_name("faltung");
  for (const auto& [domain, version] : header.opsets) {
    auto& opset = *out.add_opset_import();
    opset.set_domain(domain);
    opset.set_version(version);
  }
  for (const auto& [key, value] : header.metadata) put(key, value, *out.add_metadata_props());
  return out.SerializeAsString();
}

/// The bytes of the two files, which point into the tensors.
class Encoding {
 public:
  /// With a `location`, the large tensors go to the data file of that name.
  Encoding(const Graph& graph, const Tensors& tensors, const std::string& location) {
    model_ = {{}, keep(encode_without_initializers(graph))};
    for (const auto& [name, tensor] : tensors) add(name, tensor, location);
    model_[0] = keep(frame(proto::ModelProto::kGraphFieldNumber, total_size(model_)));
    // The opsets come last, which is how a reader knows that the file is whole.
    model_.push_back(keep(encode(graph.header)));
  }

  const Parts& model() const { return model_; }
  const Parts& data() const { return data_; }

 private:
  std::string_view keep(std::string bytes) { return kept_.emplace_back(std::move(bytes)); }

  void add(const std::string& name, const Tensor& tensor, const std::string& location) {
    proto::TensorProto out = describe(tensor);
    out.set_name(name);
    Parts parts;
    if (location.empty() || tensor.bytes() < kSmallestExternal) {
      parts = {keep(out.SerializeAsString()),
               keep(frame(proto::TensorProto::kRawDataFieldNumber, tensor.bytes())),
               bytes_of(tensor)};
    } else {
      // Aligned, for readers that map the file.
      constexpr Int kAlignment = 64;
      data_.push_back(keep(std::string((kAlignment - offset_ % kAlignment) % kAlignment, '\0')));
      offset_ += std::ssize(data_.back());
      out.set_data_location(proto::TensorProto::EXTERNAL);
      put("location", location, *out.add_external_data());
      put("offset", std::to_string(offset_), *out.add_external_data());
      put("length", std::to_string(tensor.bytes()), *out.add_external_data());
      data_.push_back(bytes_of(tensor));
      offset_ += tensor.bytes();
      parts = {keep(out.SerializeAsString())};
    }
    model_.push_back(keep(frame(proto::GraphProto::kInitializerFieldNumber, total_size(parts))));
    model_.insert(model_.end(), parts.begin(), parts.end());
  }

  std::deque<std::string> kept_;
  Parts model_, data_;
  Int offset_ = 0;
};

/// Named after its contents, so that writing it cannot harm the model that is being replaced.
std::string data_name(const fs::path& path, const Tensors& tensors) {
  std::size_t hash = 0;
  for (const auto& [name, tensor] : tensors) {
    hash = hash * 31 + std::hash<std::string_view>()(bytes_of(tensor));
  }
  return text("{}.{:016x}.data", path.filename().string(), hash);
}

/// The data files that an earlier save made for the model now at `path`, unless a copy of that
/// model beside it still needs them.
std::vector<fs::path> data_files_of(const fs::path& path) {
  std::vector<fs::path> files;
  std::error_code error;
  if (!fs::is_regular_file(path, error)) return files;
  const std::string model = path.filename().string();
  for (const auto& entry : fs::directory_iterator(fs::absolute(path).parent_path(), error)) {
    const std::string name = entry.path().filename().string();
    if (name != model && entry.is_regular_file(error) &&
        entry.file_size(error) == fs::file_size(path, error) &&
        io::read_file(entry.path()) == io::read_file(path)) {
      return {};
    }
    if (name.size() == data_name(path, {}).size() && name.starts_with(model) &&
        name.ends_with(".data") && io::read_file(path).find(name) != std::string::npos) {
      files.push_back(entry.path());
    }
  }
  return files;
}

}  // namespace

void write_graph(const Graph& graph, const fs::path& path, bool external_data) {
  check_protobuf();
  // The data belongs beside the file itself, not beside a link to it.
  const fs::path target = io::write_target(path);
  Tensors tensors;
  for (const auto& [name, stored] : graph.initializers) tensors[name] = stored();
  auto encoding = std::make_unique<Encoding>(graph, tensors, "");
  std::string location;
  if (external_data || total_size(encoding->model()) > kLargestFile) {
    location = data_name(target, tensors);
    encoding = std::make_unique<Encoding>(graph, tensors, location);
  }

  const std::vector<fs::path> old_data = data_files_of(target);
  if (!encoding->data().empty()) {
    io::write_atomically(target.parent_path() / location, encoding->data());
  }
  io::write_atomically(target, encoding->model());
  for (const fs::path& file : old_data) {
    std::error_code harmless;
    if (file.filename() != location) fs::remove(file, harmless);
  }
}

}  // namespace faltung::onnx
