// From a file's bytes to a Graph.
#include <dlfcn.h>
#include <faltung_onnx.pb.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>

#include <bit>
#include <cerrno>
#include <fstream>
#include <limits>

#include "graph/check.h"
#include "onnx/external_data.h"
#include "onnx/graph.h"

namespace faltung::onnx {
namespace {

namespace fs = std::filesystem;
using SharedTensor = std::shared_ptr<const proto::TensorProto>;

static_assert(std::endian::native == std::endian::little, "raw data is used as it is stored");

/// Why a file that does not parse is no model, going by how it starts.
std::string diagnose(const fs::path& path) {
  std::string start(32, '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  if (start.starts_with("version https://git-lfs")) {
    return "it is a Git LFS pointer, not the model itself; `git lfs pull` fetches that";
  }
  if (start.starts_with("PK\3\4")) {
    return "it is a zip archive, such as a PyTorch checkpoint, not an ONNX model; "
           "torch.onnx.export writes one";
  }
  if (fs::file_size(path) > std::numeric_limits<int>::max()) {
    return "it is over 2 GB, which an ONNX file cannot be; larger models use external data";
  }
  return "it is truncated, damaged or not an ONNX model";
}

proto::ModelProto parse(const fs::path& path) {
  std::ifstream stream(path, std::ios::binary);
  if (!stream) fail<ModelError>("cannot open it: {}", std::generic_category().message(errno));
  if (fs::is_directory(path)) fail<ModelError>("it is a folder, not an ONNX file");
  if (stream.peek() == std::ifstream::traits_type::eof()) fail<ModelError>("the file is empty");
  // Few system calls, and a block is still in the cache when protobuf copies from it.
  constexpr int kBlockBytes = 1 << 17;
  google::protobuf::io::IstreamInputStream blocks(&stream, kBlockBytes);
  proto::ModelProto model;
  // A file that is cut between two fields parses, but lacks the opsets, which follow the graph.
  if (!model.ParseFromZeroCopyStream(&blocks) || !model.has_graph() ||
      model.opset_import().empty()) {
    throw ModelError(diagnose(path));
  }
  return model;
}

template <class T>
Tensor view(const google::protobuf::RepeatedField<T>& values, const SharedTensor& owner) {
  return Tensor::view(values.data(), dtype_of<T>(), {values.size()}, owner);
}

/// The elements of a tensor that is stored as a list of numbers.
Tensor listed_values(const SharedTensor& tensor, DType dtype) {
  if (dtype == DType::float32) return view(tensor->float_data(), tensor);
  if (dtype == DType::float64) return view(tensor->double_data(), tensor);
  if (dtype == DType::int64) return view(tensor->int64_data(), tensor);
  if (dtype != DType::float16) return view(tensor->int32_data(), tensor).astype(dtype);
  std::vector<Half> halves;
  for (const int bits : tensor->int32_data()) halves.push_back({static_cast<std::uint16_t>(bits)});
  return Tensor::from(halves, {std::ssize(halves)});
}

Tensor decode(const SharedTensor& tensor, const fs::path& model) {
  const DType dtype = element_type(tensor->data_type());
  const Extents shape(tensor->dims().begin(), tensor->dims().end());
  if (tensor->has_segment()) fail<ModelError>("tensors in segments are not supported");
  // A stored bool may be any byte.
  const DType stored = dtype == DType::boolean ? DType::uint8 : dtype;
  if (tensor->data_location() == proto::TensorProto::EXTERNAL) {
    std::map<std::string, std::string> entries;
    for (const auto& entry : tensor->external_data()) entries[entry.key()] = entry.value();
    return read_external(model, entries, stored, shape).astype(dtype);
  }
  if (!tensor->has_raw_data()) return listed_values(tensor, dtype).reshape(shape);
  const std::string& raw = tensor->raw_data();
  if (const Size bytes = element_count(to_shape(shape)) * item_size(dtype); bytes != raw.size()) {
    fail<ModelError>("it has {} bytes, but {}{} needs {}", raw.size(), dtype, shape, bytes);
  }
  return Tensor::view(raw.data(), stored, shape, tensor).astype(dtype);
}

/// Takes the tensor's data, which is freed with the last copy of the result.
StoredTensor take_tensor(proto::TensorProto& tensor, const fs::path& model) {
  return [taken = std::make_shared<const proto::TensorProto>(std::move(tensor)), model] {
    return decode(taken, model);
  };
}

Attribute take_attribute(proto::AttributeProto& attribute, const fs::path& model) {
  using Kind = proto::AttributeProto;
  switch (attribute.type()) {
    case Kind::INT: return attribute.i();
    case Kind::FLOAT: return double{attribute.f()};
    case Kind::STRING: return attribute.s();
    case Kind::INTS: return Extents(attribute.ints().begin(), attribute.ints().end());
    case Kind::FLOATS: return std::vector(attribute.floats().begin(), attribute.floats().end());
    case Kind::TENSOR: return take_tensor(*attribute.mutable_t(), model);
    default: return {};
  }
}

std::string canonical_domain(const std::string& domain) {
  return domain == "ai.onnx" ? "" : domain;
}

Node take_node(proto::NodeProto& source, const fs::path& model) {
  Node node{.op = source.op_type(),
            .domain = canonical_domain(source.domain()),
            .name = source.name(),
            .inputs = {source.input().begin(), source.input().end()},
            .outputs = {source.output().begin(), source.output().end()},
            .attributes = {}};
  if (node.name.empty() && !node.outputs.empty()) node.name = node.outputs[0];
  for (proto::AttributeProto& attribute : *source.mutable_attribute()) {
    if (!node.attributes.emplace(attribute.name(), take_attribute(attribute, model)).second) {
      fail<ModelError>(R"(node "{}" has the attribute "{}" twice)", node.name, attribute.name());
    }
  }
  return node;
}

Size declared_size(const proto::TensorShapeProto::Dimension& size) {
  if (size.has_dim_value() && size.dim_value() >= 0) return size.dim_value();
  // Converters write these, and -1, for sizes that have nothing to do with each other.
  const std::string& name = size.dim_param();
  return name.empty() || name == "?" || name == "None" ? Size::unknown() : Size(name);
}

Declaration declaration(const proto::ValueInfoProto& value) {
  const proto::TypeProto::Tensor& type = value.type().tensor_type();
  if (!type.has_shape()) return {value.name(), type.elem_type(), std::nullopt};
  Shape shape;
  for (const auto& size : type.shape().dim()) shape.push_back(declared_size(size));
  return {value.name(), type.elem_type(), shape};
}

}  // namespace

// Another release of protobuf in the process's global scope takes over our calls, and would crash
// in them. Debian's static library cannot go into a shared one, so all we can do is to say so.
void check_protobuf() {
  Dl_info symbol{};
  if (dladdr(reinterpret_cast<void*>(&google::protobuf::ShutdownProtobufLibrary), &symbol) == 0) {
    return;
  }
  const std::string library = fs::weakly_canonical(symbol.dli_fname).string();
  if (library.find(FALTUNG_PROTOBUF_ABI) == std::string::npos) {
    fail<ModelError>(
        "cannot read or write it while {} overrides Faltung's protobuf; load that library "
        "with RTLD_LOCAL",
        library);
  }
}

static Graph take_graph(proto::ModelProto model, const fs::path& path) {
  std::map<std::string, Int> opsets;
  for (const auto& opset : model.opset_import()) {
    opsets[canonical_domain(opset.domain())] = opset.version();
  }
  std::map<std::string, Names> functions;
  for (const auto& function : model.functions()) {
    functions[canonical_domain(function.domain())].insert(function.name());
  }

  proto::GraphProto& source = *model.mutable_graph();
  if (!source.sparse_initializer().empty()) {
    fail<ModelError>("sparse initializers, such as \"{}\", are not supported",
                     source.sparse_initializer(0).values().name());
  }
  Graph graph;
  graph.header = {model.ir_version(), source.name(), opsets, {}};
  for (const auto& entry : model.metadata_props()) {
    graph.header.metadata[entry.key()] = entry.value();
  }
  for (proto::NodeProto& each : *source.mutable_node()) {
    Node& node = graph.nodes.emplace_back(take_node(each, path));
    node.opset = opsets[node.domain];
    node.is_local = functions[node.domain].contains(node.op);
  }
  for (const auto& input : source.input()) graph.inputs.push_back(declaration(input));
  for (const auto& output : source.output()) graph.outputs.push_back(declaration(output));
  for (proto::TensorProto& tensor : *source.mutable_initializer()) {
    const std::string name = tensor.name();
    if (!graph.initializers.emplace(name, take_tensor(tensor, path)).second) {
      fail<ModelError>("the value \"{}\" is defined twice", name);
    }
  }
  return graph;
}

Graph read_graph(const fs::path& path) {
  check_protobuf();
  return take_graph(parse(path), path);
}

Graph parse_graph(std::string_view bytes) {
  check_protobuf();
  proto::ModelProto model;
  if (!model.ParseFromString(std::string(bytes))) fail<ModelError>("it is not an ONNX model");
  return take_graph(std::move(model), {});
}

}  // namespace faltung::onnx
