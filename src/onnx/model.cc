#include <faltung/array.h>
#include <faltung/model.h>

#include <algorithm>

#include "onnx/interpreter.h"
#include "onnx/operators.h"

namespace faltung {

struct [[gnu::visibility("hidden")]] Model::Impl {
  std::string file;
  std::vector<onnx::Node> nodes;
  onnx::Weights weights;
  std::vector<Value> inputs;
  std::vector<Value> outputs;
  /// The inputs that have an initializer for a default.
  std::map<std::string, onnx::Declaration> optional_inputs;
  std::vector<std::string> output_names;
};

namespace {

Model::Value declare(std::string_view kind, const onnx::Declaration& declared) {
  return in_context(text("{} \"{}\"", kind, declared.name), [&] {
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

std::vector<Expr> build(const Model::Impl& model, const std::vector<Expr>& inputs,
                        const std::vector<std::string>& wanted) {
  const std::size_t required = model.inputs.size();
  const auto refuse = [&] {
    fail("the model takes {} inputs, but got {}", required, inputs.size());
  };
  if (inputs.size() < required) refuse();
  onnx::Values values;
  NamedSizes named;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (i >= required && !model.optional_inputs.contains(inputs[i].name())) refuse();
    const Model::Value declared =
        i < required ? model.inputs[i]
                     : declare("input", model.optional_inputs.at(inputs[i].name()));
    if (!values.emplace(declared.name, fit(inputs[i], declared, named)).second) {
      fail("input \"{}\" is given twice", declared.name);
    }
  }
  return onnx::interpret(model.nodes, model.weights, values, wanted);
}

std::vector<Expr> declared_inputs(const std::vector<Model::Value>& declared) {
  std::vector<Expr> inputs;
  for (const auto& [name, dtype, shape] : declared) {
    if (!shape) fail<ShapeError>("input \"{}\" does not declare its number of axes", name);
    inputs.push_back(input(name, *shape, dtype));
  }
  return inputs;
}

/// Builds the graph from the declared inputs, so that a faulty node is refused when the file is
/// loaded. Gives nothing if the graph needs to know more about its sizes.
std::vector<Expr> rehearse(const Model::Impl& model) {
  const auto is_fixed = [](const Model::Value& value) {
    return value.shape && std::ranges::all_of(*value.shape, &Size::known);
  };
  try {
    return build(model, declared_inputs(model.inputs), model.output_names);
  } catch (const ShapeError&) {
    if (std::ranges::all_of(model.inputs, is_fixed)) throw;
    return {};
  }
}

Model::Impl read_model(const std::filesystem::path& path) {
  onnx::Graph graph = onnx::read_graph(path);
  onnx::check_operators(graph);
  onnx::sort_nodes(graph);
  if (graph.outputs.empty()) fail<ModelError>("the model has no outputs");

  Model::Impl model;
  model.file = path.string();
  for (const onnx::Declaration& input : graph.inputs) {
    if (graph.initializers.contains(input.name)) {
      model.optional_inputs[input.name] = input;
    } else {
      model.inputs.push_back(declare("input", input));
    }
  }
  for (const onnx::Declaration& output : graph.outputs) model.output_names.push_back(output.name);
  model.weights = onnx::take_weights(graph);
  model.nodes = std::move(graph.nodes);

  const std::vector<Expr> results = rehearse(model);
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
    const onnx::Declaration& output = graph.outputs[i];
    model.outputs.push_back(results.empty()
                                ? declare("output", output)
                                : Model::Value{output.name, results[i].dtype(), output.shape});
  }
  return model;
}

}  // namespace

const std::vector<Model::Value>& Model::inputs() const { return impl_->inputs; }
const std::vector<Model::Value>& Model::outputs() const { return impl_->outputs; }
const std::map<std::string, Parameter>& Model::parameters() const {
  return impl_->weights.parameters;
}

std::vector<Expr> Model::operator()(const std::vector<Expr>& inputs,
                                    const ApplyOptions& options) const {
  return in_context(impl_->file, [&] {
    return build(*impl_, inputs, options.outputs.empty() ? impl_->output_names : options.outputs);
  });
}

Function Model::compile(FunctionOptions options) const {
  return function_per_shape(
      in_context(impl_->file, [&] { return declared_inputs(impl_->inputs); }),
      [model = *this](const std::vector<Expr>& inputs) { return model(inputs); },
      std::move(options));
}

Model load(const std::filesystem::path& path) {
  try {
    return Model(std::make_shared<const Model::Impl>(read_model(path)));
  } catch (const Error& error) {
    fail<ModelError>("{}: {}", path.string(), error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    fail<ModelError>("{}: {}", path.string(), error.what());
  }
}

}  // namespace faltung
