// From a file's bytes to a Graph.
#include <bit>
#include <limits>
#include <protozero/exception.hpp>

#include "graph/check.h"
#include "graph/element_types.h"
#include "onnx/external_data.h"
#include "onnx/limits.h"
#include "onnx/message.h"
#include "onnx/schema.h"
#include "onnx/source.h"

namespace faltung::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "raw data is used as it is stored");

/// Says why the bytes are no model, going by how they start.
[[noreturn]] void refuse(std::string_view bytes) {
  if (bytes.empty()) fail<ModelError>("the file is empty");
  if (bytes.starts_with("version https://git-lfs")) {
    fail<ModelError>("it is a Git LFS pointer, not the model itself; `git lfs pull` fetches that");
  }
  if (bytes.starts_with("PK\3\4")) {
    fail<ModelError>(
        "it is a zip archive, such as a PyTorch checkpoint, not an ONNX model; "
        "torch.onnx.export writes one");
  }
  if (bytes.size() > std::numeric_limits<int>::max()) {
    fail<ModelError>(
        "it is over 2 GB, which an ONNX file cannot be; larger ones use external data");
  }
  fail<ModelError>("it is truncated, damaged or not an ONNX model");
}

std::string canonical(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

std::map<std::string, std::string> entries(const std::vector<Message>& list) {
  std::map<std::string, std::string> result;
  for (const Message& entry : list) {
    result[entry.string(schema::entry::key)] = entry.string(schema::entry::value);
  }
  return result;
}

std::map<std::string, Int> opsets(const std::vector<Message>& list) {
  std::map<std::string, Int> result;
  for (const Message& opset : list) {
    result[canonical(opset.string(schema::opset::domain))] =
        opset.integer(schema::opset::version).value_or(0);
  }
  return result;
}

template <class T>
Tensor list_of(const std::vector<T>& values) {
  return Tensor::from(values, {std::ssize(values)});
}

/// The elements of a tensor that is stored as a list of numbers.
Tensor listed_values(const Message& tensor, DType dtype) {
  namespace field = schema::tensor;
  if (dtype == DType::float32) return list_of(tensor.numbers<float>(field::floats));
  if (dtype == DType::float64) return list_of(tensor.numbers<double>(field::doubles));
  if (dtype == DType::int64) return list_of(tensor.numbers<Int>(field::int64s));
  const bool beyond_int32 = !is_float(dtype) && type_info(dtype).highest() > INT32_MAX;
  const Tensor values = list_of(tensor.numbers<Int>(beyond_int32 ? field::uint64s : field::int32s));
  if (!is_float(dtype)) return values.astype(dtype);
  // A 16-bit float is listed as its bits.
  const Tensor bits = values.astype(DType::uint16);
  return Tensor::from_strided(bits.data(), dtype, bits.shape(), {item_size(dtype)});
}

/// Empty if it is absent.
Message part(const Message& message, Message::Number field) {
  return message.message(field).value_or(Message(""));
}

const NarrowType* narrow_type(const Message& tensor) {
  return NarrowType::find(tensor.integer(schema::tensor::type).value_or(0));
}

Size declared_size(const Message& axis) {
  if (const Int size = axis.integer(schema::axis::size).value_or(-1); size >= 0) return size;
  // Converters write these, and the number -1, for sizes that have nothing to do with each other.
  const std::string name = axis.string(schema::axis::name);
  const bool is_free = name.empty() || name == "?" || name == "None" || name == "-1";
  return is_free ? Size::unknown() : Size(name);
}

class Reader : public std::enable_shared_from_this<Reader> {
 public:
  Reader(Source source, std::filesystem::path path)
      : source_(std::move(source)), external_(std::move(path)) {}

  Graph model() try {
    namespace field = schema::model;
    if (source_.bytes().size() > std::numeric_limits<int>::max()) refuse(source_.bytes());
    const Message model = counted(Message(source_.bytes()));
    // A file that is cut between two fields parses, but lacks the opsets, which follow the graph.
    const std::vector<Message> graphs = model.messages(field::graph);
    if (graphs.size() != 1 || !model.message(field::opset)) refuse(source_.bytes());
    count_graph(graphs[0], 0);
    for (const Message& each : model.messages(field::function)) {
      count_nodes(counted(each).messages(schema::function::node), 0);
      count_attributes(each.messages(schema::function::default_attribute), 0);
    }
    Graph result = graph(graphs[0]);
    result.header.ir_version = model.integer(field::ir_version).value_or(0);
    result.header.opsets = opsets(model.messages(field::opset));
    result.header.metadata = entries(model.messages(field::metadata));
    result.header.properties = {
        {"producer_name", model.string(field::producer)},
        {"domain", model.string(field::domain)},
        {"version", std::to_string(model.integer(field::version).value_or(INT64_MAX))},
        {"description", model.string(field::description)},
        {"graph_name", result.header.name},
        {"graph_description", graphs[0].string(schema::graph::description)}};
    for (const Message& each : model.messages(field::function)) {
      result.functions.push_back(function(each));
    }
    return result;
  } catch (const protozero::exception&) {
    refuse(source_.bytes());
  }

 private:
  Message counted(const Message& message) {
    fields_ += message.size();
    if (fields_ > kMostFields) fail<ModelError>("it has more than {} fields", kMostFields);
    return message;
  }

  // These go through the file before anything is built, so that a refusal costs no memory.

  void count_graph(const Message& graph, int depth) {
    if (depth > kMostNesting) fail<ModelError>("subgraphs nest more than {} deep", kMostNesting);
    count_nodes(counted(graph).messages(schema::graph::node), depth);
    for (const Message& each : graph.messages(schema::graph::sparse_initializer))
      count_sparse(each);
  }

  void count_nodes(const std::vector<Message>& list, int depth) {
    nodes_ += std::ssize(list);
    if (nodes_ > kMostNodes) fail<ModelError>("it has more than {} nodes", kMostNodes);
    for (const Message& node : list) counted(node);
    for (const Message& node : list)
      count_attributes(node.messages(schema::node::attribute), depth);
  }

  void count_attributes(const std::vector<Message>& list, int depth) {
    namespace field = schema::attribute;
    for (const Message& each : list) {
      const Int type = each.integer(field::type).value_or(0);
      if (type == field::type_of(field::strings)) counted(each);
      if (type == field::type_of(field::graph)) count_graph(part(each, field::graph), depth + 1);
      if (type == field::type_of(field::sparse_tensor))
        count_sparse(part(each, field::sparse_tensor));
    }
  }

  void count_sparse(const Message& sparse) {
    const Message values = part(sparse, schema::sparse_tensor::values);
    in_context(text("tensor \"{}\"", values.string(schema::tensor::name)), [&] {
      const Shape shape = to_shape(sparse.numbers<Int>(schema::sparse_tensor::dims));
      check_limits(shape);
      const DType dtype = element_type(values.integer(schema::tensor::type).value_or(0));
      dense_bytes_ += std::max<Int>((element_count(shape) * item_size(dtype)).value(), 0);
      if (dense_bytes_ > kMostSparseBytes)
        fail<ModelError>("the sparse tensors take more than {} bytes when dense", kMostSparseBytes);
    });
  }

  Tensor decode(const Message& tensor) try {
    namespace field = schema::tensor;
    const DType dtype = element_type(tensor.integer(field::type).value_or(0));
    const Extents shape = tensor.numbers<Int>(field::dims);
    check_limits(to_shape(shape));
    if (tensor.message(field::segment)) fail<ModelError>("tensors in segments are not supported");
    if (const NarrowType* narrow = narrow_type(tensor)) return widen(tensor, *narrow, shape);
    // A stored bool may be any byte.
    const DType stored = dtype == DType::boolean ? DType::uint8 : dtype;
    if (tensor.integer(field::location) == field::kExternal) {
      const auto where = entries(counted(tensor).messages(field::external));
      return external_.read(where, stored, shape).astype(dtype);
    }
    const std::optional<Message> raw = tensor.message(field::raw);
    if (!raw) return listed_values(tensor, dtype).reshape(shape);
    const std::size_t given = raw->bytes().size();
    if (const Size bytes = element_count(to_shape(shape)) * item_size(dtype); bytes != given) {
      fail<ModelError>("it has {} bytes, but {}{} needs {}", given, dtype, shape, bytes);
    }
    return source_.copy(raw->bytes(), stored, shape).astype(dtype);
  } catch (const protozero::exception&) {
    fail<ModelError>("it is damaged");
  }

  Tensor widen(const Message& tensor, const NarrowType& type, const Extents& shape) {
    namespace field = schema::tensor;
    if (tensor.integer(field::location) == field::kExternal) {
      const auto where = entries(counted(tensor).messages(field::external));
      const Int bytes = type.packed_bytes(element_count(to_shape(shape)).value());
      return type.unpack(external_.read(where, DType::uint8, {bytes}), type.bits, shape);
    }
    if (const std::optional<Message> raw = tensor.message(field::raw)) {
      const std::string_view bytes = raw->bytes();
      return type.unpack(Tensor::view(bytes.data(), DType::uint8, {std::ssize(bytes)}), type.bits,
                         shape);
    }
    // No code straddles two of the listed numbers.
    return type.unpack(listed_values(tensor, DType::uint8), 8 / (8 / type.bits), shape);
  }

  Tensor decode_sparse(const Message& sparse) try {
    namespace field = schema::sparse_tensor;
    const Extents shape = sparse.numbers<Int>(field::dims);
    const Tensor values = decode(part(sparse, field::values));
    const Tensor indices = decode(part(sparse, field::indices)).astype(DType::int64);
    const Int bytes = item_size(values.dtype());
    Tensor dense = Tensor::zeros(values.dtype(), shape);
    // Each value has a flat position, or one on every axis.
    const Extents sizes = indices.shape().size() == 1 ? Extents{dense.size()} : shape;
    if (indices.size() != values.size() * std::ssize(sizes))
      fail<ModelError>("its indices, {}, do not suit its values, {}", indices, values);
    const Int* index = indices.values<Int>().data();
    for (Int i = 0; i < values.size(); ++i) {
      Int flat = 0;
      for (const Int size : sizes) {
        if (*index < 0 || *index >= size) fail<ModelError>("its index {} is out of range", *index);
        flat = flat * size + *index++;
      }
      std::copy_n(static_cast<const char*>(values.data()) + i * bytes, bytes,
                  static_cast<char*>(dense.mutable_data()) + flat * bytes);
    }
    return dense;
  } catch (const protozero::exception&) {
    fail<ModelError>("it is damaged");
  }

  /// Copies of the result share one tensor, however often a function repeats it.
  StoredTensor tensor(const Message& message, bool is_sparse = false) {
    const auto read = [=, self = shared_from_this(), decoded = std::make_shared<Tensor>()] {
      if (!*decoded) *decoded = is_sparse ? self->decode_sparse(message) : self->decode(message);
      return *decoded;
    };
    return {read, is_sparse ? nullptr : narrow_type(message)};
  }

  Attribute attribute(const Message& message) {
    namespace field = schema::attribute;
    if (std::string name = message.string(field::reference); !name.empty()) {
      return AttributeReference{std::move(name)};
    }
    switch (message.integer(field::type).value_or(0)) {
      case field::type_of(field::integer): return message.integer(field::integer).value_or(0);
      case field::type_of(field::real): {
        const std::vector<float> given = message.numbers<float>(field::real);
        return given.empty() ? 0.0 : given.back();
      }
      case field::type_of(field::string): return message.string(field::string);
      case field::type_of(field::integers): return message.numbers<Int>(field::integers);
      case field::type_of(field::reals): return message.numbers<float>(field::reals);
      case field::type_of(field::strings): return message.strings(field::strings);
      case field::type_of(field::tensor): return tensor(part(message, field::tensor));
      case field::type_of(field::sparse_tensor):
        return tensor(part(message, field::sparse_tensor), true);
      case field::type_of(field::type_proto): return EncodedType{message.string(field::type_proto)};
      case field::type_of(field::graph):
        return std::make_shared<Graph>(graph(part(message, field::graph)));
      default: return {};
    }
  }

  Attributes attributes(const std::vector<Message>& list, const std::string& owner) {
    Attributes result;
    for (const Message& each : list) {
      const std::string name = each.string(schema::attribute::name);
      if (!result.emplace(name, attribute(each)).second) {
        fail<ModelError>(R"("{}" has the attribute "{}" twice)", owner, name);
      }
    }
    return result;
  }

  std::vector<Node> nodes(const std::vector<Message>& list) {
    namespace field = schema::node;
    std::vector<Node> result;
    for (const Message& message : list) {
      Node& node = result.emplace_back();
      node.op = message.string(field::op);
      node.domain = canonical(message.string(field::domain));
      node.overload = message.string(field::overload);
      node.inputs = message.strings(field::input);
      node.outputs = message.strings(field::output);
      node.name = message.string(field::name);
      if (node.name.empty() && !node.outputs.empty()) node.name = node.outputs[0];
      node.attributes = attributes(message.messages(field::attribute), node.name);
    }
    return result;
  }

  Declaration declaration(const Message& value) {
    Declaration result{value.string(schema::value_info::name), 0, {}};
    Message type = part(value, schema::value_info::type);
    if (!type.message(schema::type::tensor)) result.other_type = type.bytes();
    const auto enter = [&](Message::Number container) {
      const std::optional<Message> inner = type.message(container);
      if (inner) type = part(*inner, schema::container::element);
      return inner.has_value();
    };
    result.is_optional = enter(schema::type::optional);
    result.is_sequence = enter(schema::type::sequence);
    const std::optional<Message> tensor = type.message(schema::type::tensor);
    if (!tensor) return result;
    result.element_type = tensor->integer(schema::tensor_type::element).value_or(0);
    if (const std::optional<Message> shape = tensor->message(schema::tensor_type::shape)) {
      result.shape.emplace();
      for (const Message& axis : counted(*shape).messages(schema::shape::axis)) {
        result.shape->push_back(declared_size(axis));
        result.axis_names.push_back(axis.string(schema::axis::name));
      }
    }
    return result;
  }

  Graph graph(const Message& message) {
    namespace field = schema::graph;
    Graph result;
    result.header.name = message.string(field::name);
    result.nodes = nodes(message.messages(field::node));
    for (const Message& each : message.messages(field::input)) {
      result.inputs.push_back(declaration(each));
    }
    for (const Message& each : message.messages(field::output)) {
      result.outputs.push_back(declaration(each));
    }
    const auto store = [&](const Message& values, const StoredTensor& stored) {
      const std::string name = values.string(schema::tensor::name);
      if (!result.initializers.emplace(name, stored).second) {
        fail<ModelError>("the value \"{}\" is defined twice", name);
      }
    };
    for (const Message& each : message.messages(field::initializer)) store(each, tensor(each));
    for (const Message& each : message.messages(field::sparse_initializer))
      store(part(each, schema::sparse_tensor::values), tensor(each, true));
    return result;
  }

  LocalFunction function(const Message& message) {
    namespace field = schema::function;
    const std::string name = message.string(field::name);
    return {.id = {canonical(message.string(field::domain)), name, message.string(field::overload)},
            .inputs = message.strings(field::input),
            .outputs = message.strings(field::output),
            .defaults = attributes(message.messages(field::default_attribute), name),
            .opsets = opsets(message.messages(field::opset)),
            .nodes = nodes(message.messages(field::node))};
  }

  Source source_;
  ExternalData external_;
  Int fields_ = 0;
  Int nodes_ = 0;
  Int dense_bytes_ = 0;
};

}  // namespace

Graph read_graph(const std::filesystem::path& path) {
  return std::make_shared<Reader>(Source(path), path)->model();
}

Graph parse_graph(std::string_view bytes) {
  return std::make_shared<Reader>(Source(bytes), "")->model();
}

}  // namespace faltung::onnx
