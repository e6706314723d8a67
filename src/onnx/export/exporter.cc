// The walk over the graph, its leaves and its sizes.
#include "onnx/export/exporter.h"

#include <faltung/model.h>

#include <algorithm>

#include "graph/size_step.h"
#include "ops/annotations.h"
#include "ops/leaves.h"
#include "ops/non_finite.h"

namespace faltung {
namespace onnx {
namespace {

// The first opset in which AveragePool has dilations, and the format version that came with it.
constexpr Int kOpset = 19;
constexpr Int kIrVersion = 9;

std::string name_or(const Expr& x, const std::string& otherwise) {
  return x.name().empty() ? otherwise : x.name();
}

void drop_unread(Graph& graph) {
  Names outputs;
  for (const Declaration& output : graph.outputs) outputs.insert(output.name);
  const Names needed = needed_values(graph.nodes, outputs);
  std::erase_if(graph.nodes,
                [&](const Node& node) { return !needed.contains(node.outputs.back()); });
  std::erase_if(graph.initializers, [&](const auto& one) { return !needed.contains(one.first); });
}

}  // namespace

Graph Exporter::graph(const Exprs& inputs, const Exprs& outputs, std::vector<std::string> names) {
  if (outputs.empty()) fail("there are no outputs");
  if (!names.empty() && names.size() != outputs.size())
    fail("there are {} names for {} outputs", names.size(), outputs.size());
  Exporter out;
  out.graph_.header = {kIrVersion, "faltung", {{"", kOpset}}, {}};
  const Exprs order = topological_order(outputs);
  out.uses_ = count_uses(order, outputs);
  // The names that users chose come first, so that they keep them.
  for (const Expr& input : inputs) out.declare(input);
  for (const std::string& name : names) {
    if (name.empty() || !out.taken_.insert(name).second)
      fail("the output name \"{}\" is empty, or that of an input or another output", name);
  }
  for (const Expr& x : order) {
    if (as<WithUpdate>(x)) {
      fail<ModelError>(
          "the graph updates the parameter \"{}\", as training and random numbers do, and ONNX "
          "has no state; save the graph for inference",
          operand(x, 1).name());
    }
    if (is_parameter(x)) out.value(x);
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::string value = out.value(outputs[i]);
    if (i == names.size())
      names.push_back(
          claim_name(outputs.size() == 1 ? "output" : text("output_{}", i), out.taken_));
    const std::string& name = names[i];
    out.graph_.nodes.push_back({"Identity", "", name, {value}, {name}, {}});
    out.graph_.outputs.push_back({name, element_number(outputs[i].dtype()), outputs[i].shape()});
  }
  drop_unread(out.graph_);
  return std::move(out.graph_);
}

void Exporter::declare(const Expr& input) {
  if (!as<Input>(input)) fail("{} {} is not an input", input.node().op->name(), input);
  const std::string name = name_or(input, text("input_{}", graph_.inputs.size()));
  if (!taken_.insert(name).second) fail("two inputs are named \"{}\"", name);
  values_[&input.node()] = name;
  graph_.inputs.push_back({name, element_number(input.dtype()), input.shape()});
}

std::string Exporter::value(const Expr& x) {
  const auto is_done = [&](const Expr& y) { return values_.contains(&y.node()); };
  for (const Expr& y : topological_order({x}, is_done)) {
    if (is_done(y)) continue;
    const NameScope scope(y.name());
    const std::string outer = std::exchange(scope_, y.name());
    const std::string name = convert(y);
    values_[&y.node()] = name;
    kept_.push_back(y);
    scope_ = outer;
  }
  return values_.at(&x.node());
}

std::string Exporter::convert(const Expr& x) {
  if (as<Input>(x)) fail("the outputs depend on \"{}\", which is not among the inputs", x.name());
  if (is_stored(x.node())) return leaf(x);
  for (const auto rule :
       {export_around_gaps, export_composite, export_layer, export_elementwise, export_array}) {
    if (std::string name = rule(*this, x); !name.empty()) return name;
  }
  // A loop, for one, can be unrolled only if its length is known.
  const Expr expansion = in_context(text("writing {}{}", x.node().op->name(), in_node(x.name())),
                                    [&] { return x.node().op->expand(x.node().inputs); });
  if (expansion) return value(expansion);
  fail<ModelError>("{} cannot be written in ONNX's operators{}", x.node().op->name(),
                   in_node(x.name()));
}

std::string Exporter::leaf(const Expr& x) {
  if (const auto* literal = as<Literal>(x)) {
    const Size* unknown = std::get_if<Size>(&literal->value);
    if (unknown != nullptr && !unknown->known()) {
      const std::string scalar = emit("Squeeze", {size(*unknown), size(0)});
      return x.dtype() == DType::int64
                 ? scalar
                 : emit("Cast", {scalar}, {{"to", element_number(x.dtype())}});
    }
  }
  // As a node, a constant does not become a parameter when it is loaded. But a node is copied when
  // it is written, and cannot be external data.
  constexpr Int kLargestNode = 1 << 20;
  const Tensor tensor = stored_value(x.node());
  if (!is_parameter(x) && tensor.bytes() <= kLargestNode) return constant(tensor);
  std::string name = claim_name(name_or(x, x.node().op->name()), taken_);
  graph_.initializers[name] = StoredTensor::of(tensor);
  return name;
}

std::string Exporter::emit(const std::string& op, std::vector<std::string> inputs,
                           Attributes attributes, int outputs) {
  std::vector<std::string> names(outputs);
  for (std::string& name : names) {
    name = claim_name(scope_.empty() ? op : text("{}/{}", scope_, op), taken_);
  }
  graph_.nodes.push_back({op, "", names[0], std::move(inputs), names, std::move(attributes)});
  return names.back();
}

std::string Exporter::constant(const Tensor& tensor) {
  return emit("Constant", {}, {{"value", StoredTensor::of(tensor)}});
}

std::string Exporter::sizes(const Shape& shape) {
  if (std::ranges::all_of(shape, &Size::known)) {
    return constant(Tensor::from(to_extents(shape), {std::ssize(shape)}));
  }
  std::vector<std::string> parts;
  for (const Size& each : shape) parts.push_back(size(each));
  return parts.size() == 1 ? parts[0] : emit("Concat", parts, {{"axis", Int{0}}});
}

std::string Exporter::size(const Size& size) {
  for (const auto& [done, name] : sizes_) {
    if (done == size) return name;
  }
  const auto remember = [&](const std::string& name) {
    return sizes_.emplace_back(size, name).second;
  };
  if (size.known()) return remember(sizes({size}));
  for (const Declaration& input : graph_.inputs) {
    const Shape shape = input.shape.value_or(Shape());
    const Int axis = std::ranges::find(shape, size) - shape.begin();
    if (axis == std::ssize(shape)) continue;
    return remember(emit("Shape", {input.name}, {{"start", axis}, {"end", axis + 1}}));
  }
  if (size.name()) fail<ShapeError>("no input has the size {}", size);

  const SizeStep step = last_step(size);
  std::string a = this->size(step.a);
  const std::string b = this->size(step.b);
  const auto may_be_negative = [](const Size& x) { return maximum(x, 0) != x; };
  // Div rounds toward zero, and Mod has the divisor's sign.
  if (step.kind == SizeStep::Kind::floor_divide &&
      (may_be_negative(step.a) || may_be_negative(step.b))) {
    a = emit("Sub", {a, emit("Mod", {a, b})});
  }
  constexpr std::array kOperators = {"Add", "Mul", "Div", "Min", "Max"};
  return remember(emit(kOperators[static_cast<std::size_t>(step.kind)], {a, b}));
}

}  // namespace onnx

void save(const std::filesystem::path& path, const std::vector<Expr>& inputs,
          const std::vector<Expr>& outputs, const SaveOptions& options) {
  in_context(path.string(), [&] {
    const Snapshot moment;
    onnx::Graph graph = onnx::Exporter::graph(inputs, outputs, options.output_names);
    graph.header.metadata = options.metadata;
    warn_of_non_finite(path, outputs);
    onnx::write_graph(graph, path, options.external_data);
  });
}

}  // namespace faltung
