// From a file's Graph to a model, and back.
#include <algorithm>

#include "onnx/interpreter.h"
#include "onnx/model.h"
#include "onnx/operators.h"
#include "ops/leaves.h"
#include "ops/non_finite.h"

namespace faltung {
namespace {

Model::Value declare(Model::Impl& model, std::string_view kind, const onnx::Declaration& declared) {
  if (!declared.other_type.empty() || onnx::NarrowType::find(declared.element_type) != nullptr)
    model.special[declared.name] = declared;
  return in_context(text("{} \"{}\"", kind, declared.name), [&] {
    if (declared.shape) onnx::check_limits(Shape(declared.shape->size(), 1));
    if (!declared.other_type.empty() && declared.element_type == 0)
      fail<ModelError>("it is not a tensor, a sequence of tensors or an optional one of those");
    if (declared.element_type == 0) fail<ModelError>("it is not declared as a tensor of any type");
    return Model::Value{declared.name, onnx::element_type(declared.element_type), declared.shape};
  });
}

/// Builds the graph from the declared inputs, so that a faulty node is refused when the file is
/// loaded. Gives nothing if the graph needs to know more about its sizes, or its data.
std::vector<Expr> try_out(const Model::Impl& model) {
  const auto is_fixed = [](const Model::Value& value) {
    return value.shape && std::ranges::all_of(*value.shape, &Size::known);
  };
  try {
    return onnx::rehearse(model);
  } catch (const onnx::Undecided&) {
    return {};
  } catch (const ShapeError&) {
    if (std::ranges::all_of(model.inputs, is_fixed)) throw;
    return {};
  }
}

/// Finds the element types that the file leaves out. Where that fails, `declare` names the output.
void infer_output_types(const Model::Impl& model, std::vector<onnx::Declaration>& outputs) try {
  if (std::ranges::count(outputs, 0, &onnx::Declaration::element_type) == 0) return;
  for (std::size_t i = 0; const Expr& y : onnx::rehearse_with_ones(model)) {
    Int& type = outputs[i++].element_type;
    if (type == 0) type = onnx::element_number(y.dtype());
  }
} catch (const Error&) {
  return;
}

/// The caller decides the mode, and not the file. A node whose further outputs are read stays as it
/// is.
void leave_training_mode(Model::Impl& model) {
  onnx::Names read(model.output_names.begin(), model.output_names.end());
  const std::vector<onnx::Node*> nodes = onnx::all_nodes(model.nodes);
  for (const onnx::Node* node : nodes) {
    for (const onnx::Graph* inner : node->subgraphs()) {
      for (const onnx::Declaration& output : inner->outputs) read.insert(output.name);
      read = onnx::needed_values(inner->nodes, std::move(read));
    }
  }
  read = onnx::needed_values(model.nodes, std::move(read));
  const auto is_read = [&](const std::string& name) { return read.contains(name); };
  for (onnx::Node* each : nodes) {
    onnx::Node& node = *each;
    if (!onnx::has_modes(node) || node.outputs.empty() ||
        std::any_of(node.outputs.begin() + 1, node.outputs.end(), is_read)) {
      continue;
    }
    if (node.opset < 7) node.attributes["is_test"] = onnx::Int{1};
    if (node.op == "BatchNormalization") {
      node.outputs.resize(1);
      if (node.opset >= 14) node.attributes.erase("training_mode");
    } else if (node.inputs.size() == 3 && model.weights.values.contains(node.inputs[2]) &&
               onnx::input_behind(model, node.inputs[2]) == model.optional_inputs.end()) {
      node.inputs.pop_back();
    }
  }
}

}  // namespace

Model::Impl onnx::read_model(onnx::Graph graph, const std::string& file) {
  onnx::flatten_graph(graph);
  onnx::check_operators(graph);
  onnx::sort_nodes(graph);
  if (graph.outputs.empty()) fail<ModelError>("the model has no outputs");

  Model::Impl model;
  model.file = file;
  for (const auto* values : {&graph.inputs, &graph.outputs}) {
    for (const Declaration& value : *values) model.axis_names.emplace(value.name, value.axis_names);
  }
  std::vector<onnx::Declaration> optional;
  for (const onnx::Declaration& input : graph.inputs) {
    if (graph.initializers.contains(input.name)) {
      optional.push_back(input);
    } else {
      model.inputs.push_back(declare(model, "input", input));
    }
  }
  for (const onnx::Declaration& output : graph.outputs) model.output_names.push_back(output.name);
  model.weights = onnx::take_weights(graph);
  onnx::Names origins;
  for (const auto& [copy, origin] : model.weights.origins) origins.insert(origin);
  for (const onnx::Declaration& input : optional) {
    // Old files list every initializer, whether it is read or not.
    if (!model.weights.values.contains(input.name) && !origins.contains(input.name)) continue;
    model.optional_inputs.push_back(declare(model, "input", input));
  }
  model.nodes = std::move(graph.nodes);
  model.header = std::move(graph.header);
  leave_training_mode(model);

  const auto is_container = [](const Declaration& value) { return !value.other_type.empty(); };
  const bool has_containers = std::ranges::any_of(graph.inputs, is_container) ||
                              std::ranges::any_of(graph.outputs, is_container);
  const std::vector<Expr> results = has_containers ? std::vector<Expr>() : try_out(model);
  if (results.empty() && !has_containers) infer_output_types(model, graph.outputs);
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
    const onnx::Declaration& output = graph.outputs[i];
    model.outputs.push_back(results.empty() || NarrowType::find(output.element_type) != nullptr
                                ? declare(model, "output", output)
                                : Model::Value{output.name, results[i].dtype(), output.shape});
  }
  return model;
}

onnx::Declaration onnx::declaration_of(const Model::Impl& model, const Model::Value& value) {
  const auto found = model.special.find(value.name);
  Declaration result = found != model.special.end()
                           ? found->second
                           : Declaration{value.name, element_number(value.dtype), {}};
  result.shape = value.shape;
  return result;
}

onnx::Graph onnx::graph_of(const Model::Impl& model) {
  onnx::Graph graph;
  graph.header = model.header;
  const auto declaration = std::bind_front(declaration_of, std::cref(model));
  std::ranges::transform(model.inputs, std::back_inserter(graph.inputs), declaration);
  std::ranges::transform(model.outputs, std::back_inserter(graph.outputs), declaration);
  onnx::Names used(model.output_names.begin(), model.output_names.end());
  for (const onnx::Node* node : onnx::all_nodes(model.nodes)) {
    used.insert(node->inputs.begin(), node->inputs.end());
    if (const onnx::Int opset = model.header.opsets.at(node->domain); node->opset != opset) {
      fail<ModelError>("node \"{}\" is from a function at opset {}, and cannot be written at {}",
                       node->name, node->opset, opset);
    }
  }
  for (const auto& [name, value] : model.weights.values) {
    if (!used.contains(name)) continue;
    // Quantised weights are computed from their parameters.
    const Expr x = value.expr();
    const Tensor held = is_stored(x.node()) ? stored_value(x.node()) : function({}, {x})({})[0];
    const auto stored = onnx::StoredTensor::of(held, value.narrow());
    if (model.weights.from_nodes.contains(name)) {
      graph.nodes.push_back({"Constant", "", name, {}, {name}, {{"value", stored}}});
    } else {
      graph.initializers[name] = stored;
    }
  }
  // An input would no longer reach the copies that are stored apart from it.
  onnx::Names untied;
  for (const auto& [copy, origin] : model.weights.origins) untied.insert(origin);
  for (const Model::Value& input : model.optional_inputs) {
    if (!graph.initializers.contains(input.name) || untied.contains(input.name)) continue;
    graph.inputs.push_back(declaration(input));
  }
  graph.nodes.insert(graph.nodes.end(), model.nodes.begin(), model.nodes.end());
  return graph;
}

namespace {

Model load_from(const std::string& file, const std::function<onnx::Graph()>& read) {
  try {
    return Model(std::make_shared<const Model::Impl>(onnx::read_model(read(), file)));
  } catch (const Error& error) {
    fail<ModelError>("{}: {}", file, error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    fail<ModelError>("{}: {}", file, error.what());
  }
}

}  // namespace

Model load(const std::filesystem::path& path) {
  return load_from(path.string(), [&] { return onnx::read_graph(path); });
}

Model load_bytes(std::string_view bytes) {
  return load_from("<bytes>", [&] { return onnx::parse_graph(bytes); });
}

void Model::save(const std::filesystem::path& path, const SaveOptions& options) const {
  in_context(path.string(), [&] {
    const Snapshot moment;
    onnx::Graph graph = onnx::graph_of(*impl_);
    for (const auto& [key, value] : options.metadata) graph.header.metadata[key] = value;
    Exprs weights;
    for (const auto& [name, value] : impl_->weights.values) weights.push_back(value.expr());
    warn_of_non_finite(path, weights);
    onnx::write_graph(graph, path, options.external_data);
  });
}

}  // namespace faltung
