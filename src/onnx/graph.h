// An ONNX file's contents as plain structs, so that only read.cc and write.cc need
// protobuf's headers.
#pragma once

#include <faltung/tensor.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

namespace faltung::onnx {

using Int = std::int64_t;
using Names = std::set<std::string>;

/// Decodes one of the file's tensors. Putting that off keeps one weight at a time in flight, and
/// lets unsupported operators be reported before any is read.
using StoredTensor = std::function<Tensor()>;

/// monostate stands for the kinds that no operator takes, such as a subgraph.
using Attribute = std::variant<std::monostate, Int, double, std::string, Extents,
                               std::vector<float>, StoredTensor>;

struct Node {
  std::string op;
  std::string domain;  ///< empty for ONNX's own
  std::string name;    ///< that of its first output, if the file gives none
  /// An empty name is an optional input or output that is left out.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::map<std::string, Attribute> attributes;
  Int opset = 0;          ///< of its domain; 0 if the file does not import that
  bool is_local = false;  ///< whether it calls a function that the file defines
};

/// An input or an output.
struct Declaration {
  std::string name;
  Int element_type = 0;  ///< ONNX's number for it; 0 if none is given, or this is no tensor
  std::optional<Shape> shape;
};

/// What a file says besides its nodes and values.
struct Header {
  Int ir_version = 0;
  std::string name;  ///< of the graph
  std::map<std::string, Int> opsets;
  std::map<std::string, std::string> metadata;
};

struct Graph {
  Header header;
  std::vector<Node> nodes;
  std::vector<Declaration> inputs;
  std::vector<Declaration> outputs;
  std::map<std::string, StoredTensor> initializers;
};

/// Parses a file. A ModelError gives the cause, and leaves naming the file to the caller.
Graph read_graph(const std::filesystem::path& path);

/// The same for a file's contents. Such a model has no folder, and so no external data.
Graph parse_graph(std::string_view bytes);

/// Writes a sorted graph atomically, straight from the initializers' memory. They go to a second
/// file if that is asked for, or if they do not fit.
void write_graph(const Graph& graph, const std::filesystem::path& path, bool external_data);

/// Refuses to go on while another release of protobuf has taken over our calls.
void check_protobuf();

/// Puts each node after those it reads. Refuses a cycle, and a value with no source or with two.
void sort_nodes(Graph& graph);

/// The values that computing `wanted` reads, and those themselves. The nodes must be sorted.
Names needed_values(const std::vector<Node>& nodes, Names wanted);

/// The type that ONNX gives this number. A ModelError names one that Faltung lacks.
DType element_type(Int number);
Int element_number(DType dtype);

/// `name`, with a number after it if it is in `taken`, which the result then joins.
std::string claim_name(const std::string& name, Names& taken);

}  // namespace faltung::onnx
