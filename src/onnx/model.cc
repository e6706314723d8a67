#include "onnx/model.h"

#include <faltung/array.h>

#include <algorithm>

#include "onnx/interpreter.h"
#include "onnx/operators.h"
#include "ops/leaves.h"

namespace faltung {

namespace {

Model::Value declare(std::string_view kind, const onnx::Declaration& declared) {
  return in_context(text("{} \"{}\"", kind, declared.name), [&] {
    if (declared.shape) onnx::check_limits(Shape(declared.shape->size(), 1));
    if (!declared.other_type.empty())
      fail<ModelError>("it is not a tensor, which is not supported");
    if (declared.element_type == 0) fail<ModelError>("it is not declared as a tensor of any type");
    return Model::Value{declared.name, onnx::element_type(declared.element_type), declared.shape};
  });
}

/// What the model's named sizes stand for in one application.
using NamedSizes = std::map<std::string, Size>;

/// x, once it is known to fit the declaration. Its unknown sizes are checked at the call.
Expr fit(const Expr& x, const Model::Value& declared, NamedSizes& named) {
  if (x.dtype() != declared.dtype) {
    fail("input \"{}\" is {}, but the model takes {}", declared.name, x, declared.dtype);
  }
  in_context(text("input \"{}\"", declared.name), [&] { onnx::check_limits(x.shape()); });
  if (!declared.shape) return x;
  const Shape& wanted = *declared.shape;
  const auto refuse = [&](const std::string& why) {
    fail<ShapeError>("input \"{}\" has the shape {}, but the model takes {}{}", declared.name,
                     x.shape(), wanted, why);
  };
  if (wanted.size() != x.shape().size()) refuse("");
  Shape shape = x.shape();
  for (std::size_t i = 0; i < shape.size(); ++i) {
    const std::optional<std::string> name = wanted[i].name();
    const Size& size = name ? named.try_emplace(*name, shape[i]).first->second : wanted[i];
    if (!shape[i].known()) {
      shape[i] = size;
    } else if (size.known() && size != shape[i]) {
      refuse(name ? text(" with {} = {}", *name, size) : "");
    }
  }
  const NameScope scope(declared.name);
  return broadcast_to(x, shape);
}

/// The inputs by name, once they are known to fit their declarations.
onnx::Values bind_inputs(const Model::Impl& model, const std::vector<Expr>& inputs) {
  const std::size_t required = model.inputs.size();
  const auto refuse = [&] {
    fail("the model takes {} inputs, but got {}", required, inputs.size());
  };
  if (inputs.size() < required) refuse();
  onnx::Values values;
  NamedSizes named;
  const std::vector<Model::Value>& optional = model.optional_inputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto declared = i < required
                              ? model.inputs.begin() + i
                              : std::ranges::find(optional, inputs[i].name(), &Model::Value::name);
    if (i >= required && declared == optional.end()) refuse();
    if (!values.emplace(declared->name, fit(inputs[i], *declared, named)).second) {
      fail("input \"{}\" is given twice", declared->name);
    }
  }
  return values;
}

/// Builds as much as the sizes decide. The rest is left for each call.
StagedBuilder::Result build_for_call(const std::shared_ptr<const Model::Impl>& model,
                                     const std::vector<Expr>& inputs) {
  return in_context(model->file, [&]() -> StagedBuilder::Result {
    onnx::Interpreter start(model->nodes, model->weights, bind_inputs(*model, inputs),
                            model->output_names, model->rng, false);
    try {
      return start.finish();
    } catch (const onnx::Undecided&) {
      return [model, start](const Evaluate& evaluate) {
        return in_context(model->file, [&] { return onnx::Interpreter(start).finish(evaluate); });
      };
    }
  });
}

Function function_of(const Model::Impl& model, StagedBuilder builder, FunctionOptions options) {
  const auto placeholder = [&](const Model::Value& value) {
    if (!value.shape) builder.any_shape.insert(value.name);
    return input(value.name, value.shape.value_or(Shape{Size::unknown()}), value.dtype);
  };
  std::vector<Expr> inputs;
  in_context(model.file, [&] {
    std::ranges::transform(model.inputs, std::back_inserter(inputs), placeholder);
    std::ranges::transform(model.optional_inputs, std::back_inserter(builder.optional_inputs),
                           placeholder);
  });
  return staged_function(std::move(inputs), std::move(builder), std::move(options));
}

/// Builds the graph from the declared inputs, so that a faulty node is refused when the file is
/// loaded. Gives nothing if the graph needs to know more about its sizes, or its data.
std::vector<Expr> rehearse(const Model::Impl& model) {
  const auto is_fixed = [](const Model::Value& value) {
    return value.shape && std::ranges::all_of(*value.shape, &Size::known);
  };
  try {
    return onnx::build(model, onnx::declared_inputs(model.inputs), model.output_names);
  } catch (const onnx::Undecided&) {
    return {};
  } catch (const ShapeError&) {
    if (std::ranges::all_of(model.inputs, is_fixed)) throw;
    return {};
  }
}

/// The optional input through which a call may replace this stored value, if there is one.
auto input_behind(const Model::Impl& model, const std::string& name) {
  const auto& origins = model.weights.origins;
  return std::ranges::find(model.optional_inputs, origins.contains(name) ? origins.at(name) : name,
                           &Model::Value::name);
}

bool has_modes(const onnx::Node& node) {
  return node.op == "BatchNormalization" || node.op == "Dropout";
}

/// The caller decides the mode, and not the file. A node whose further outputs are read stays as it
/// is, and is then refused.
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
    if (!has_modes(node) || node.outputs.empty() ||
        std::any_of(node.outputs.begin() + 1, node.outputs.end(), is_read)) {
      continue;
    }
    if (node.opset < 7) node.attributes["is_test"] = onnx::Int{1};
    if (node.op == "BatchNormalization") {
      node.outputs.resize(1);
      if (node.opset >= 14) node.attributes.erase("training_mode");
    } else if (node.inputs.size() == 3 && model.weights.values.contains(node.inputs[2]) &&
               input_behind(model, node.inputs[2]) == model.optional_inputs.end()) {
      node.inputs.pop_back();
    }
  }
}

Model::Impl read_model(onnx::Graph graph, const std::string& file) {
  onnx::flatten_graph(graph);
  onnx::check_operators(graph);
  onnx::sort_nodes(graph);
  if (graph.outputs.empty()) fail<ModelError>("the model has no outputs");

  Model::Impl model;
  model.file = file;
  std::vector<onnx::Declaration> optional;
  for (const onnx::Declaration& input : graph.inputs) {
    if (graph.initializers.contains(input.name)) {
      optional.push_back(input);
    } else {
      model.inputs.push_back(declare("input", input));
    }
  }
  for (const onnx::Declaration& output : graph.outputs) model.output_names.push_back(output.name);
  model.weights = onnx::take_weights(graph);
  onnx::Names origins;
  for (const auto& [copy, origin] : model.weights.origins) origins.insert(origin);
  for (const onnx::Declaration& input : optional) {
    // Old files list every initializer, whether it is read or not.
    if (!model.weights.values.contains(input.name) && !origins.contains(input.name)) continue;
    model.optional_inputs.push_back(declare("input", input));
  }
  model.nodes = std::move(graph.nodes);
  model.header = std::move(graph.header);
  leave_training_mode(model);

  const std::vector<Expr> results = rehearse(model);
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
    const onnx::Declaration& output = graph.outputs[i];
    model.outputs.push_back(results.empty()
                                ? declare("output", output)
                                : Model::Value{output.name, results[i].dtype(), output.shape});
  }
  return model;
}

/// The reverse of read_model. The tensors are shared, not copied.
onnx::Graph graph_of(const Model::Impl& model) {
  onnx::Graph graph;
  graph.header = model.header;
  const auto declaration = [](const Model::Value& value) {
    return onnx::Declaration{value.name, onnx::element_number(value.dtype), value.shape};
  };
  std::ranges::transform(model.inputs, std::back_inserter(graph.inputs), declaration);
  std::ranges::transform(model.outputs, std::back_inserter(graph.outputs), declaration);
  onnx::Names used(model.output_names.begin(), model.output_names.end());
  for (const onnx::Node* node : onnx::all_nodes(model.nodes)) {
    used.insert(node->inputs.begin(), node->inputs.end());
    if (const onnx::Int opset = model.header.opsets.at(""); node->opset != opset) {
      fail<ModelError>("node \"{}\" is from a function at opset {}, and cannot be written at {}",
                       node->name, node->opset, opset);
    }
  }
  for (const auto& [name, value] : model.weights.values) {
    if (!used.contains(name)) continue;
    const onnx::StoredTensor stored = [held = stored_value(value.expr().node())] { return held; };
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

/// Whether the first input differs from a fixed declaration on its first axis.
bool has_other_batch(const Model::Impl& model, const std::vector<Expr>& inputs) {
  if (inputs.empty() || model.inputs.empty() || inputs[0].ndim() < 2) return false;
  const Shape declared = model.inputs[0].shape.value_or(Shape());
  return std::ssize(declared) == inputs[0].ndim() && declared[0].known() &&
         declared[0] != inputs[0].shape(0);
}

Model load_from(const std::string& file, const std::function<onnx::Graph()>& read) {
  try {
    return Model(std::make_shared<const Model::Impl>(read_model(read(), file)));
  } catch (const Error& error) {
    fail<ModelError>("{}: {}", file, error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    fail<ModelError>("{}: {}", file, error.what());
  }
}

}  // namespace

std::vector<Expr> onnx::build(const Model::Impl& model, const std::vector<Expr>& inputs,
                              const std::vector<std::string>& wanted, const Random* training) {
  return Interpreter(model.nodes, model.weights, bind_inputs(model, inputs), wanted,
                     training != nullptr ? *training : model.rng, training != nullptr)
      .finish();
}

std::vector<Expr> onnx::declared_inputs(const std::vector<Model::Value>& declared) {
  std::vector<Expr> inputs;
  for (const auto& [name, dtype, shape] : declared) {
    if (!shape) fail<ShapeError>("input \"{}\" does not declare its number of axes", name);
    inputs.push_back(input(name, *shape, dtype));
  }
  return inputs;
}

std::string onnx::store(Model::Impl& model, const std::string& name, const Tensor& value) {
  Names taken = defined_names(model.nodes);
  for (const auto& [stored, unused] : model.weights.values) taken.insert(stored);
  for (const Model::Value& input : model.optional_inputs) taken.insert(input.name);
  for (const Model::Value& input : model.inputs) taken.insert(input.name);
  std::string unique = claim_name(name, taken);
  model.weights.values.emplace(
      unique, is_float(value.dtype())
                  ? Value(model.weights.parameters[unique] = parameter(value, unique))
                  : Value::constant(value));
  return unique;
}

void onnx::store_sizes(Model::Impl& model, std::string& input, const std::string& name,
                       const Extents& sizes) {
  const auto old = input_behind(model, input);
  if (old != model.optional_inputs.end()) model.optional_inputs.erase(old);
  input = store(model, name, Tensor::from(sizes, {std::ssize(sizes)}));
}

const std::vector<Model::Value>& Model::inputs() const { return impl_->inputs; }
const std::vector<Model::Value>& Model::outputs() const { return impl_->outputs; }
const std::map<std::string, Parameter>& Model::parameters() const {
  return impl_->weights.parameters;
}
const std::map<std::string, Parameter>& Model::statistics() const {
  return impl_->weights.statistics;
}
const std::map<std::string, std::string>& Model::metadata() const { return impl_->header.metadata; }
bool Model::has_training_mode() const {
  return std::ranges::any_of(onnx::all_nodes(impl_->nodes),
                             [](const onnx::Node* node) { return has_modes(*node); });
}

std::vector<Expr> Model::operator()(const std::vector<Expr>& inputs,
                                    const ApplyOptions& options) const {
  const Random rng = options.rng.value_or(impl_->rng);
  const auto apply = [&](const Impl& model) {
    return onnx::build(model, inputs,
                       options.outputs.empty() ? model.output_names : options.outputs,
                       options.training ? &rng : nullptr);
  };
  return in_context(impl_->file, [&] {
    if (!has_other_batch(*impl_, inputs)) return apply(*impl_);
    const auto freed = onnx::free_batch(*impl_);
    if (const auto* model = std::get_if<Impl>(&freed)) return apply(*model);
    // An unknown size may yet turn out to be the declared one.
    if (!inputs[0].shape(0).known()) return apply(*impl_);
    fail<ShapeError>("input \"{}\" has the shape {}, but the model takes {}; {}",
                     impl_->inputs[0].name, inputs[0].shape(),
                     impl_->inputs[0].shape.value_or(Shape()), std::get<std::string>(freed));
  });
}

void Model::save(const std::filesystem::path& path, const SaveOptions& options) const {
  in_context(path.string(), [&] {
    onnx::Graph graph = graph_of(*impl_);
    for (const auto& [key, value] : options.metadata) graph.header.metadata[key] = value;
    onnx::write_graph(graph, path, options.external_data);
  });
}

Function Model::compile(FunctionOptions options) const {
  const auto build = [model = impl_](const std::vector<Expr>& inputs) {
    return build_for_call(model, inputs);
  };
  return function_of(*impl_, {build}, std::move(options));
}

std::vector<Expr> Model::graph(const Function::Arguments& arguments) const {
  std::vector<Expr> outputs;
  const auto build = [&](const std::vector<Expr>& inputs) -> StagedBuilder::Result {
    const StagedBuilder::Result built = build_for_call(impl_, inputs);
    const auto* rest = std::get_if<Continuation>(&built);
    if (rest == nullptr) return outputs = std::get<std::vector<Expr>>(built);
    return [&outputs, rest = *rest](const Evaluate& evaluate) { return outputs = rest(evaluate); };
  };
  function_of(*impl_, {build}, {}).steps(arguments);
  return outputs;
}

Model load(const std::filesystem::path& path) {
  return load_from(path.string(), [&] { return onnx::read_graph(path); });
}

Model load_bytes(std::string_view bytes) {
  return load_from("<bytes>", [&] { return onnx::parse_graph(bytes); });
}

}  // namespace faltung
