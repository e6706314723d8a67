// Inlines local functions, and gives every value a name that is unique in the whole model. The
// tensors that subgraphs store move to the main graph. So nothing later needs to know of scopes.
#include <algorithm>

#include "graph/check.h"
#include "onnx/graph.h"
#include "onnx/limits.h"

namespace faltung::onnx {
namespace {

/// What even an empty string takes.
constexpr Int kStringBytes = 32;

struct Frame;

/// The main graph, a subgraph, or one call of a function.
struct Scope {
  /// From the file's names to the unique ones.
  std::map<std::string, std::string> names;
  /// Where a subgraph finds the other names.
  const Scope* outer;
  const Frame& frame;
  int depth;
};

/// The main graph, or one call of a function.
struct Frame {
  const std::map<std::string, Int>& opsets;
  std::string prefix{};
  const LocalFunction* function = nullptr;
  const Node* call = nullptr;
  const Scope* caller = nullptr;
};

/// The memory that a copy takes.
Int bytes_of(const Attribute& attribute) {
  if (const auto* list = std::get_if<Extents>(&attribute)) return 8 * std::ssize(*list);
  if (const auto* list = std::get_if<std::vector<float>>(&attribute)) return 4 * std::ssize(*list);
  if (const auto* string = std::get_if<std::string>(&attribute)) return std::ssize(*string);
  if (const auto* type = std::get_if<EncodedType>(&attribute)) return std::ssize(type->bytes);
  Int bytes = 0;
  if (const auto* list = std::get_if<std::vector<std::string>>(&attribute)) {
    for (const std::string& string : *list) bytes += std::ssize(string) + kStringBytes;
  }
  return bytes;
}

class Flattener {
 public:
  explicit Flattener(Graph& main) : main_(main) {
    for (const LocalFunction& function : main.functions) {
      if (functions_.emplace(function.id, &function).second) continue;
      fail<ModelError>("the function \"{}\" is defined twice", function.id[1]);
    }
  }

  void run() {
    const std::map<std::string, Int> opsets = main_.header.opsets;
    const Frame frame{opsets};
    Scope scope{{}, nullptr, frame, 0};
    for (const Declaration& input : main_.inputs) define(input.name, scope);
    for (const auto& [name, stored] : main_.initializers) define(name, scope);
    for (const Node& node : main_.nodes) {
      for (const std::string& name : node.outputs) define(name, scope);
    }
    for (const Declaration& output : main_.outputs) output_of(output.name, scope);
    const std::vector<Node> nodes = std::exchange(main_.nodes, {});
    copy_nodes(nodes, scope, main_.nodes);
  }

 private:
  void charge(const Scope& scope, Int bytes) {
    // What lies outside functions is copied once, so the file's size bounds it.
    if (scope.frame.function != nullptr) bytes_ += bytes + kStringBytes;
    if (bytes_ <= kMostInlinedBytes) return;
    fail<ModelError>("its functions take more than {} bytes to inline", kMostInlinedBytes);
  }

  std::string copied(const std::string& string, const Scope& scope) {
    charge(scope, std::ssize(string));
    return string;
  }

  void define(const std::string& name, Scope& scope) {
    if (name.empty() || scope.names.contains(name)) return;
    scope.names[name] = claim_name(copied(scope.frame.prefix + name, scope), taken_);
  }

  static const std::string* find(const std::string& name, const Scope& scope) {
    for (const Scope* each = &scope; each != nullptr; each = each->outer) {
      if (const auto found = each->names.find(name); found != each->names.end()) {
        return &found->second;
      }
    }
    return nullptr;
  }

  std::string output_of(const std::string& name, const Scope& scope) {
    const std::string* found = find(name, scope);
    if (found == nullptr) fail<ModelError>("nothing computes the output \"{}\"", name);
    return copied(*found, scope);
  }

  static Scope enter(const Scope& from, const Scope* outer, const Frame& frame) {
    if (from.depth >= kMostNesting) {
      fail<ModelError>("subgraphs and functions nest more than {} deep", kMostNesting);
    }
    return {{}, outer, frame, from.depth + 1};
  }

  void count_node() {
    if (++nodes_ <= kMostNodes) return;
    fail<ModelError>("it has more than {} nodes once its functions are inlined", kMostNodes);
  }

  Node identity(const std::string& from, const std::string& to) {
    count_node();
    return {"Identity", "", to, {from}, {to}, {}, main_.header.opsets[""]};
  }

  /// Nothing for a reference to an attribute that the call leaves out.
  std::optional<Attribute> copy_attribute(const Attribute& attribute, const Scope& written_in,
                                          const Scope& used_in) {
    if (const auto* graph = std::get_if<Subgraph>(&attribute)) {
      return copy_subgraph(**graph, enter(used_in, &written_in, written_in.frame));
    }
    charge(used_in, bytes_of(attribute));
    const auto* reference = std::get_if<AttributeReference>(&attribute);
    if (reference == nullptr) return attribute;
    const Frame& frame = written_in.frame;
    if (frame.function == nullptr) {
      fail<ModelError>("the attribute \"{}\" is referred to outside a function", reference->name);
    }
    if (const auto given = frame.call->attributes.find(reference->name);
        given != frame.call->attributes.end()) {
      if (auto copy = copy_attribute(given->second, *frame.caller, used_in)) return copy;
    }
    const auto standard = frame.function->defaults.find(reference->name);
    if (standard == frame.function->defaults.end() ||
        std::holds_alternative<AttributeReference>(standard->second)) {
      return {};
    }
    return copy_attribute(standard->second, written_in, used_in);
  }

  Subgraph copy_subgraph(const Graph& graph, Scope scope) {
    count_node();
    auto copy = std::make_shared<Graph>();
    copy->header.name = copied(graph.header.name, scope);
    const auto renamed = [&](Declaration value, const std::string& name) {
      charge(scope, std::ssize(value.other_type) + 32 * std::ssize(value.shape.value_or(Shape())));
      value.name = name;
      return value;
    };
    for (const auto& [name, stored] : graph.initializers) {
      define(name, scope);
      if (!name.empty()) main_.initializers[scope.names.at(name)] = stored;
    }
    for (const Declaration& input : graph.inputs) {
      if (graph.initializers.contains(input.name)) continue;
      if (input.name.empty()) fail<ModelError>("an input of a subgraph has no name");
      define(input.name, scope);
      copy->inputs.push_back(renamed(input, scope.names.at(input.name)));
    }
    for (const Node& node : graph.nodes) {
      for (const std::string& name : node.outputs) {
        if (graph.initializers.contains(name)) {
          fail<ModelError>("the value \"{}\" is defined twice", name);
        }
        define(name, scope);
      }
    }
    copy_nodes(graph.nodes, scope, copy->nodes);
    // ONNX wants each output of a subgraph to come from one of its nodes.
    Names computed;
    for (const Node& node : copy->nodes) computed.insert(node.outputs.begin(), node.outputs.end());
    for (const Declaration& output : graph.outputs) {
      std::string name = output_of(output.name, scope);
      if (computed.erase(name) == 0 || name.empty()) {
        name = copy->nodes.emplace_back(identity(name, claim_name(name, taken_))).name;
      }
      copy->outputs.push_back(renamed(output, name));
    }
    return copy;
  }

  void copy_nodes(const std::vector<Node>& nodes, const Scope& scope, std::vector<Node>& target) {
    for (const Node& node : nodes) {
      count_node();
      Node copy{copied(node.op, scope),
                copied(node.domain, scope),
                copied(scope.frame.prefix + node.name, scope),
                {},
                {},
                {}};
      for (const std::string& name : node.inputs) {
        const std::string* found = name.empty() ? &name : find(name, scope);
        if (found == nullptr) {
          fail<ModelError>(R"(node "{}" reads "{}", which nothing defines)", copy.name, name);
        }
        copy.inputs.push_back(copied(*found, scope));
      }
      for (const std::string& name : node.outputs) {
        copy.outputs.push_back(copied(name.empty() ? name : scope.names.at(name), scope));
      }
      if (const auto found = functions_.find({node.domain, node.op, node.overload});
          found != functions_.end()) {
        const LocalFunction& function = *found->second;
        inline_call(copy, {function.opsets, copy.name + "/", &function, &node, &scope}, target);
        continue;
      }
      if (scope.frame.opsets.contains(node.domain)) copy.opset = scope.frame.opsets.at(node.domain);
      for (const auto& [name, attribute] : node.attributes) {
        if (auto value = copy_attribute(attribute, scope, scope)) {
          copy.attributes[copied(name, scope)] = *std::move(value);
        }
      }
      const bool is_stored = node.op == "Constant" && node.inputs.empty();
      (is_stored ? main_.nodes : target).push_back(std::move(copy));
    }
  }

  void inline_call(const Node& call, const Frame& frame, std::vector<Node>& target) {
    const LocalFunction& function = *frame.function;
    for (const Scope* each = frame.caller; each != nullptr; each = each->frame.caller) {
      if (each->frame.function != &function) continue;
      fail<ModelError>(R"(the function "{}" calls itself, in node "{}")", call.op, call.name);
    }
    if (call.inputs.size() > function.inputs.size() ||
        call.outputs.size() > function.outputs.size()) {
      fail<ModelError>(R"(the function "{}" has {} inputs and {} outputs, but node "{}" has more)",
                       call.op, function.inputs.size(), function.outputs.size(), call.name);
    }
    // A model that only calls functions need not import the domains of their operators.
    for (const char* domain :
         {"", "com.microsoft", "ai.onnx.ml", "ai.onnx.preview", "ai.onnx.preview.training"}) {
      if (function.opsets.contains(domain))
        main_.header.opsets.emplace(domain, function.opsets.at(domain));
    }
    Scope scope = enter(*frame.caller, nullptr, frame);
    for (std::size_t i = 0; i < function.inputs.size(); ++i) {
      scope.names[copied(function.inputs[i], scope)] = i < call.inputs.size() ? call.inputs[i] : "";
    }
    Names computed;
    for (const Node& node : function.nodes) {
      for (const std::string& name : node.outputs) {
        if (!name.empty() && scope.names.contains(name)) {
          fail<ModelError>(R"(the function "{}" defines "{}" twice)", call.op, name);
        }
        computed.insert(copied(name, scope));
      }
    }
    for (std::size_t i = 0; i < call.outputs.size(); ++i) {
      if (call.outputs[i].empty() || !computed.contains(function.outputs[i])) continue;
      scope.names.emplace(function.outputs[i], call.outputs[i]);
    }
    for (const std::string& name : computed) define(name, scope);
    copy_nodes(function.nodes, scope, target);
    for (std::size_t i = 0; i < call.outputs.size(); ++i) {
      if (call.outputs[i].empty()) continue;
      const std::string result = output_of(function.outputs[i], scope);
      if (result != call.outputs[i] || !computed.contains(function.outputs[i])) {
        target.push_back(identity(result, call.outputs[i]));
      }
    }
  }

  Graph& main_;
  std::map<FunctionId, const LocalFunction*> functions_;
  Names taken_;
  Int nodes_ = 0;
  Int bytes_ = 0;
};

}  // namespace

void flatten_graph(Graph& graph) {
  Flattener(graph).run();
  graph.functions.clear();
}

}  // namespace faltung::onnx
