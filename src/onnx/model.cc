// Applying and compiling a model.
#include "onnx/model.h"

#include <faltung/array.h>

#include <algorithm>

#include "graph/check.h"
#include "graph/node.h"
#include "onnx/interpreter.h"

namespace faltung {

namespace {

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

/// A value of a NarrowType comes in its wide type.
onnx::Value fit_tensor(const Model::Impl& model, const Expr& x, const Model::Value& declared,
                       NamedSizes& named) {
  const auto* narrow = onnx::NarrowType::find(onnx::declaration_of(model, declared).element_type);
  const Expr checked = fit(x, declared, named);
  return narrow != nullptr ? onnx::Value(narrow->round(checked, false)).as_narrow(narrow) : checked;
}

/// The inputs by name, from the tensors that make them up.
onnx::Values bind_flat(const Model::Impl& model, const std::vector<Expr>& tensors,
                       const std::vector<onnx::Length>& lengths) {
  onnx::Values values;
  NamedSizes named;
  auto next = tensors.begin();
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    const Model::Value& declared = model.inputs[i];
    onnx::Value::Sequence elements;
    while (std::ssize(elements) < lengths[i]) {
      // The elements need not have one shape.
      NamedSizes own;
      elements.push_back(fit_tensor(model, *next++, declared, own));
    }
    values.emplace(declared.name,
                   lengths[i] == onnx::kTensor    ? fit_tensor(model, *next++, declared, named)
                   : lengths[i] == onnx::kNothing ? onnx::Value::nothing()
                                                  : onnx::Value::of_sequence(std::move(elements)));
  }
  return values;
}

void refuse_containers(const Model::Impl& model, const std::vector<Model::Value>& values) {
  for (const Model::Value& value : values) {
    const onnx::Declaration declared = onnx::declaration_of(model, value);
    if (declared.other_type.empty()) continue;
    fail<ModelError>(
        "\"{}\" is {}, and only a Session, or compile() in Python, passes such a value", value.name,
        onnx::type_name(declared));
  }
}

/// The inputs by name, once they are known to fit their declarations.
onnx::Values bind_inputs(const Model::Impl& model, const std::vector<Expr>& inputs) {
  refuse_containers(model, model.inputs);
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
    if (!values.emplace(declared->name, fit_tensor(model, inputs[i], *declared, named)).second) {
      fail("input \"{}\" is given twice", declared->name);
    }
  }
  return values;
}

using Purpose = onnx::Interpreter::Purpose;
using Results = std::vector<onnx::Value>;

std::vector<Expr> tensors_of(const Results& results, const std::vector<std::string>& names) {
  std::vector<Expr> tensors;
  for (const onnx::Value& value : results) {
    const std::string& name = names[tensors.size()];
    const NameScope scope(name);
    if (value.sequence() != nullptr)
      fail<ModelError>("\"{}\" is a sequence, where only a tensor can be an output", name);
    tensors.push_back(value.expr());
  }
  return tensors;
}

/// As compile_flat gives them.
std::vector<Expr> flattened(const Results& results, const std::vector<std::string>& /*names*/) {
  std::vector<Expr> tensors;
  std::vector<onnx::Length> lengths;
  for (const onnx::Value& value : results) {
    const Results* sequence = value.sequence();
    for (const onnx::Value& each : sequence != nullptr ? *sequence : Results{value})
      tensors.push_back(each.expr());
    lengths.push_back(sequence != nullptr ? std::ssize(*sequence) : onnx::kTensor);
    if (value.is_nothing()) lengths.back() = onnx::kNothing;
  }
  tensors.push_back(constant(Tensor::from(lengths, {std::ssize(lengths)})));
  return tensors;
}

std::vector<Expr> build(const Model::Impl& model, const std::vector<Expr>& inputs,
                        const std::vector<std::string>& wanted, Purpose purpose,
                        const Random* training = nullptr) {
  onnx::Interpreter interpreter(model.nodes, model.weights, bind_inputs(model, inputs), wanted,
                                training != nullptr ? *training : model.rng, purpose);
  return tensors_of(interpreter.finish(), wanted);
}

/// Builds as much as the sizes decide. The rest is left for each call.
StagedBuilder::Result build_for_call(const std::shared_ptr<const Model::Impl>& model,
                                     const std::function<onnx::Values()>& inputs,
                                     decltype(tensors_of)* outputs = tensors_of) {
  return in_context(model->file, [&]() -> StagedBuilder::Result {
    onnx::Interpreter start(model->nodes, model->weights, inputs(), model->output_names, model->rng,
                            Purpose::call);
    try {
      return outputs(start.finish(), model->output_names);
    } catch (const onnx::Undecided&) {
      return [=](const Evaluate& evaluate) {
        return in_context(model->file, [&] {
          return outputs(onnx::Interpreter(start).finish(evaluate), model->output_names);
        });
      };
    }
  });
}

/// Notes in the builder if the input takes any shape.
Expr placeholder(StagedBuilder& builder, const Model::Value& value) {
  if (!value.shape) builder.any_shape.insert(value.name);
  return input(value.name, value.shape.value_or(Shape{Size::unknown()}), value.dtype);
}

Function function_of(const Model::Impl& model, StagedBuilder builder, FunctionOptions options) {
  std::vector<Expr> inputs;
  in_context(model.file, [&] {
    refuse_containers(model, model.inputs);
    refuse_containers(model, model.outputs);
    for (const Model::Value& value : model.inputs) inputs.push_back(placeholder(builder, value));
    for (const Model::Value& value : model.optional_inputs)
      builder.optional_inputs.push_back(placeholder(builder, value));
  });
  return staged_function(std::move(inputs), std::move(builder), std::move(options));
}

std::vector<Expr> declared_inputs(const Model::Impl& model) {
  std::vector<Expr> inputs;
  for (const auto& [name, dtype, shape] : model.inputs) {
    if (!shape) fail<ShapeError>("input \"{}\" does not declare its number of axes", name);
    inputs.push_back(input(name, *shape, dtype));
  }
  return inputs;
}

/// Whether the first input differs from a fixed declaration on its first axis.
bool has_other_batch(const Model::Impl& model, const std::vector<Expr>& inputs) {
  if (inputs.empty() || model.inputs.empty() || inputs[0].ndim() < 2) return false;
  const Shape declared = model.inputs[0].shape.value_or(Shape());
  return std::ssize(declared) == inputs[0].ndim() && declared[0].known() &&
         declared[0] != inputs[0].shape(0);
}

}  // namespace

std::vector<Expr> onnx::rehearse(const Model::Impl& model) {
  return build(model, declared_inputs(model), model.output_names, Purpose::inference);
}

std::vector<Expr> onnx::rehearse_with_ones(const Model::Impl& model) {
  std::vector<Expr> inputs = declared_inputs(model);
  for (Expr& x : inputs) {
    Shape shape = x.shape();
    std::ranges::replace_if(shape, std::not_fn(&Size::known), 1);
    x = input(x.name(), shape, x.dtype());
  }
  bool is_first = true;
  const auto guess = [&](const Expr& x, const Exprs& /*live*/) {
    // A condition holds only once, so that every loop ends.
    const bool one = x.dtype() != DType::boolean || std::exchange(is_first, false);
    return Tensor::from(Extents(count(x), one ? 1 : 0), extents(x)).astype(x.dtype());
  };
  Interpreter interpreter(model.nodes, model.weights, bind_inputs(model, inputs),
                          model.output_names, model.rng, Purpose::call);
  return tensors_of(interpreter.finish(guess), model.output_names);
}

std::vector<Expr> onnx::build_as_declared(const Model::Impl& model,
                                          const std::vector<std::string>& wanted) {
  return build(model, declared_inputs(model), wanted, Purpose::analysis);
}

Function onnx::compile_flat(const std::shared_ptr<const Model::Impl>& model,
                            const std::vector<Length>& lengths, FunctionOptions options) {
  StagedBuilder builder{[=](const std::vector<Expr>& tensors) {
    return build_for_call(model, [&] { return bind_flat(*model, tensors, lengths); }, flattened);
  }};
  std::vector<Expr> inputs;
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    const Model::Value& declared = model->inputs[i];
    if (lengths[i] == kTensor) inputs.push_back(placeholder(builder, declared));
    for (Int k = 0; k < lengths[i]; ++k)
      inputs.push_back(
          placeholder(builder, {text("{}[{}]", declared.name, k), declared.dtype, {}}));
  }
  return staged_function(std::move(inputs), std::move(builder), std::move(options));
}

std::vector<Model::Value>::const_iterator onnx::input_behind(const Model::Impl& model,
                                                             const std::string& name) {
  const auto& origins = model.weights.origins;
  return std::ranges::find(model.optional_inputs, origins.contains(name) ? origins.at(name) : name,
                           &Model::Value::name);
}

onnx::Names onnx::value_names(const Model::Impl& model) {
  Names taken = defined_names(model.nodes);
  for (const auto& [stored, unused] : model.weights.values) taken.insert(stored);
  for (const Model::Value& input : model.optional_inputs) taken.insert(input.name);
  for (const Model::Value& input : model.inputs) taken.insert(input.name);
  return taken;
}

onnx::Names onnx::needed_values(const Model::Impl& model) {
  return needed_values(model.nodes, {model.output_names.begin(), model.output_names.end()});
}

onnx::Names onnx::computed_from(const Model::Impl& model, Names values) {
  const auto is_reached = [&](const std::string& name) { return values.contains(name); };
  for (const Node& node : model.nodes) {
    if (node.op == "Shape" || std::ranges::none_of(node.reads(), is_reached)) continue;
    values.insert(node.outputs.begin(), node.outputs.end());
    values.erase("");
  }
  const Names needed = needed_values(model);
  std::erase_if(values, [&](const std::string& name) { return !needed.contains(name); });
  return values;
}

std::string onnx::store(Model::Impl& model, const std::string& name, const Tensor& value) {
  Names taken = value_names(model);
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

std::string Model::type_of(const std::string& name) const {
  for (const auto* values : {&impl_->inputs, &impl_->outputs, &impl_->optional_inputs}) {
    const auto found = std::ranges::find(*values, name, &Value::name);
    if (found != values->end()) return onnx::type_name(onnx::declaration_of(*impl_, *found));
  }
  fail("the model has no input or output named \"{}\"", name);
}

const std::vector<Model::Value>& Model::optional_inputs() const { return impl_->optional_inputs; }
const std::map<std::string, std::string>& Model::properties() const {
  return impl_->header.properties;
}

const std::vector<std::string>& Model::axis_names(const std::string& name) const {
  type_of(name);
  return impl_->axis_names.at(name);
}

Model Model::with_unrelated_sizes() const {
  Impl model = *impl_;
  for (Value& input : model.inputs) {
    if (!input.shape) continue;
    for (Size& size : *input.shape) size = size.known() ? size : Size::unknown();
  }
  return Model(std::make_shared<const Impl>(std::move(model)));
}

std::map<std::string, Extents> Model::frozen() const {
  constexpr Int kLarge = 256;
  std::map<std::string, Extents> result;
  for (const auto& [name, value] : impl_->weights.values) {
    const Expr x = value.expr();
    if (is_float(x.dtype()) && !is_parameter(x) && count(x) >= kLarge) result[name] = extents(x);
  }
  return result;
}

std::string Model::training_summary() const {
  constexpr std::size_t kShown = 5;
  Int values = 0;
  for (const auto& [name, x] : parameters()) values += count(x);
  std::string summary = text("trainable: {} values in {} tensors\n", values, parameters().size());
  std::vector<std::pair<std::string, Extents>> large;
  std::ranges::copy(frozen(), std::back_inserter(large));
  if (large.empty()) return summary;
  std::ranges::stable_sort(large, std::greater(), [](const auto& x) { return product(x.second); });
  std::vector<std::string> shown;
  for (const auto& [name, shape] : std::span(large).first(std::min(kShown, large.size())))
    shown.push_back(text("\"{}\" {}", name, shape));
  if (large.size() > kShown) shown.push_back(text("and {} more", large.size() - kShown));
  return summary + text("not trained, as the file uses them as constants: {}\n", join(shown, ", "));
}

bool Model::has_training_mode() const {
  return std::ranges::any_of(onnx::all_nodes(impl_->nodes),
                             [](const onnx::Node* node) { return onnx::has_modes(*node); });
}

bool Model::is_quantized() const {
  return std::ranges::any_of(onnx::all_nodes(impl_->nodes), [](const onnx::Node* node) {
    return node->op.starts_with('Q') || node->op.find("uantize") != std::string::npos ||
           node->op.find("Integer") != std::string::npos;
  });
}

std::vector<Expr> Model::operator()(const std::vector<Expr>& inputs,
                                    const ApplyOptions& options) const {
  const Random rng = options.rng.value_or(impl_->rng);
  const auto apply = [&](const Impl& model) {
    return build(model, inputs, options.outputs.empty() ? model.output_names : options.outputs,
                 options.training ? Purpose::training : Purpose::inference,
                 options.training ? &rng : nullptr);
  };
  return in_context(impl_->file, [&] {
    onnx::check_value_names(*impl_, options.outputs);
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

Function Model::compile(FunctionOptions options) const {
  const auto build = [model = impl_](const std::vector<Expr>& inputs) {
    return build_for_call(model, [&] { return bind_inputs(*model, inputs); });
  };
  return function_of(*impl_, {.build = build, .is_pure = true, .note = training_summary()},
                     std::move(options));
}

std::vector<Expr> Model::graph(const Function::Arguments& arguments) const {
  std::vector<Expr> outputs;
  const auto build = [&](const std::vector<Expr>& inputs) -> StagedBuilder::Result {
    const StagedBuilder::Result built =
        build_for_call(impl_, [&] { return bind_inputs(*impl_, inputs); });
    const auto* rest = std::get_if<Continuation>(&built);
    if (rest == nullptr) return outputs = std::get<std::vector<Expr>>(built);
    return [&outputs, rest = *rest](const Evaluate& evaluate) { return outputs = rest(evaluate); };
  };
  function_of(*impl_, {build}, {}).steps(arguments);
  return outputs;
}

}  // namespace faltung
