// An ONNX file's contents as plain structs.
#pragma once

#include <faltung/tensor.h>

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "onnx/narrow_types.h"

namespace faltung::onnx {

using Int = std::int64_t;
using Names = std::set<std::string>;

/// Decodes one of the file's tensors. Putting that off lets unsupported operators be reported
/// before any weight is read.
struct StoredTensor {
  std::function<Tensor()> read;
  /// The type that the file has it in, if `read` widens it.
  const NarrowType* narrow = nullptr;

  static StoredTensor of(const Tensor& tensor, const NarrowType* narrow = nullptr) {
    return {[tensor] { return Tensor(tensor); }, narrow};
  }
  Tensor operator()() const { return read(); }
};

struct Graph;
using Subgraph = std::shared_ptr<Graph>;

/// In a function's body, the attribute of this name that the call gives.
struct AttributeReference {
  std::string name;
};

/// A type, as the file encodes it.
struct EncodedType {
  std::string bytes;
};

/// monostate stands for the kinds that no operator takes, such as a list of graphs.
using Attribute =
    std::variant<std::monostate, Int, double, std::string, Extents, std::vector<float>,
                 std::vector<std::string>, StoredTensor, Subgraph, EncodedType, AttributeReference>;
using Attributes = std::map<std::string, Attribute>;

struct Node {
  std::string op;
  std::string domain;  ///< empty for ONNX's own
  std::string name;    ///< that of its first output, if the file gives none
  /// An empty name is an optional input or output that is left out.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  Attributes attributes;
  Int opset = 0;           ///< of its domain; 0 if the file does not import that
  std::string overload{};  ///< which of the functions of one name it calls
  /// The values that its subgraphs read from outside.
  std::vector<std::string> captures{};

  /// The inputs that are given, and the captures.
  std::vector<std::string> reads() const;
  std::vector<Graph*> subgraphs() const;
};

/// An input or an output.
struct Declaration {
  std::string name;
  /// ONNX's number for it; 0 if none is given, or this holds no tensors.
  Int element_type = 0;
  std::optional<Shape> shape;
  std::string other_type{};  ///< of what is no tensor, as the file encodes it
  bool is_sequence = false, is_optional = false;
  /// As the file spells them, even those that `shape` takes for no name.
  std::vector<std::string> axis_names{};
};

/// What a file says besides its nodes and values.
struct Header {
  Int ir_version = 0;
  std::string name;  ///< of the graph
  std::map<std::string, Int> opsets;
  std::map<std::string, std::string> metadata;
  /// As Model::properties gives them. They are not saved.
  std::map<std::string, std::string> properties{};
};

/// The domain, the name and the overload.
using FunctionId = std::array<std::string, 3>;

struct LocalFunction {
  FunctionId id;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  Attributes defaults;
  std::map<std::string, Int> opsets;
  std::vector<Node> nodes;
};

struct Graph {
  Header header;
  std::vector<Node> nodes;
  std::vector<Declaration> inputs;
  std::vector<Declaration> outputs;
  std::map<std::string, StoredTensor> initializers;
  std::vector<LocalFunction> functions;
};

/// Parses a file. A ModelError gives the cause, and leaves naming the file to the caller.
Graph read_graph(const std::filesystem::path& path);

/// The same for a file's contents. Such a model has no folder, and so no external data.
Graph parse_graph(std::string_view bytes);

/// Writes a sorted graph atomically, straight from the initializers' memory. They go to a second
/// file if that is asked for, or if they do not fit.
void write_graph(const Graph& graph, const std::filesystem::path& path, bool external_data);

/// The bytes that parse_graph reads.
std::string encode_graph(const Graph& graph);

/// Inlines the functions, moves what subgraphs store to the main graph, and makes all names unique.
/// Refuses recursion, and a value with no source.
void flatten_graph(Graph& graph);

/// Puts each node of a flat graph after those it reads. Refuses a cycle, and a value with two
/// sources.
void sort_nodes(Graph& graph);

/// Rewrites a flat, sorted graph from an older opset. A ModelError names a node that it cannot.
void upgrade_to_opset_13(Graph& graph);

/// Brings the nodes' `captures` up to date.
void find_captures(std::vector<Node>& nodes);

/// The nodes and those of their subgraphs, which come before their owners.
std::vector<const Node*> all_nodes(const std::vector<Node>& nodes);
std::vector<Node*> all_nodes(std::vector<Node>& nodes);

/// The names that the nodes and their subgraphs define.
Names defined_names(const std::vector<Node>& nodes);

/// Those of a flat graph's nodes, inputs and initializers.
Names all_names(const Graph& graph);

/// Refuses a shape with too many axes or elements.
void check_limits(const Shape& shape);

/// The values that computing `wanted` reads, and those themselves. The nodes must be sorted.
Names needed_values(const std::vector<Node>& nodes, Names wanted);

/// The type that ONNX gives this number, or the wide one of a NarrowType. A ModelError names one
/// that Faltung lacks.
DType element_type(Int number);
Int element_number(DType dtype);
/// As ONNX writes it: "tensor(float)", "optional(seq(tensor(int4)))".
std::string type_name(const Declaration& value);

/// `name`, with a number after it if it is in `taken`, which the result then joins.
std::string claim_name(const std::string& name, Names& taken);

}  // namespace faltung::onnx
