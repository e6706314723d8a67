// Freeing a batch axis that the export fixed. Each Reshape gets a target that leaves its first size
// open and gives the same shape as before at the old batch. The graph is then built with an unknown
// batch, and accepted only if every operation in it keeps the samples apart and treats them alike.
// So each sample's result is what the file gives for it.
#include <algorithm>

#include "graph/walk.h"
#include "onnx/constants.h"
#include "onnx/model.h"

namespace faltung {
namespace {

/// A value is batched if one of its axes is a run of equal blocks, one for each sample.
class Proof {
 public:
  explicit Proof(const std::string& batch) : batch_(batch), one_{{batch, 1}} {}

  void check(const Exprs& outputs) const {
    for (const Expr& y : topological_order(outputs)) {
      if (holds(y)) continue;
      fail<ModelError>("{} does not treat each sample on its own{}", y.node().op->name(),
                       in_node(y.name()));
    }
    for (const Expr& y : outputs) {
      if (axis_of(y) != 0 || y.shape(0) != batch_) {
        fail<ModelError>("the output {} does not start with the batch", y);
      }
    }
  }

 private:
  bool varies(const Size& size) const { return size.substitute(one_) != size; }
  auto varying() const {
    return [this](const Size& size) { return varies(size); };
  }
  int axis_of(const Expr& x) const {
    const auto found = std::ranges::find_if(x.shape(), varying());
    return found == x.shape().end() ? kWhole : static_cast<int>(found - x.shape().begin());
  }

  /// Given that it holds for the operands.
  bool holds(const Expr& y) const {
    const Node& node = y.node();
    const auto batch_axes = std::ranges::count_if(y.shape(), varying());
    // An attribute may give the batch as the result's size, but not as a value or a position.
    if (batch_axes > 1 || std::ranges::count_if(node.op->key().unknown, varying()) > batch_axes) {
      return false;
    }
    Axes axes;
    for (const Expr& x : node.inputs) axes.push_back(axis_of(x));
    if (batch_axes == 0) return std::ranges::count(axes, kWhole) == std::ssize(axes);
    const Size& size = y.shape(axis_of(y));
    return size == size.substitute(one_) * batch_ &&
           node.op->along(node.inputs, axis_of(y)) == axes;
  }

  Size batch_;
  Bindings one_;
};

bool gives(const onnx::Node& node, std::string_view op, const onnx::Names& values) {
  return node.op == op && !node.outputs.empty() && values.contains(node.outputs[0]);
}

/// Whether the elements are 0, 1, 2 and so on.
bool counts_up(const Tensor& indices) {
  Int next = 0;
  return std::ranges::all_of(indices.values<Int>(), [&](Int index) { return index == next++; });
}

/// Rewrites as a Reshape each Gather that takes all of a vector in order. PyTorch exports
/// `as_strided` that way, and uses `as_strided` to pool a channels-last tensor.
void reshape_gathers(Model::Impl& model, const onnx::Names& active) {
  for (onnx::Node& node : model.nodes) {
    if (!gives(node, "Gather", active) || node.inputs.size() != 2 ||
        !model.weights.values.contains(node.inputs[1])) {
      continue;
    }
    const Tensor indices = onnx::constant_value(model.weights.values.at(node.inputs[1]).expr());
    if (!indices || !counts_up(indices.astype(DType::int64)) ||
        onnx::build_as_declared(model, {node.inputs[0]})[0].shape() != Shape{indices.size()}) {
      continue;
    }
    node.op = "Reshape";
    node.attributes.clear();
    onnx::store_sizes(model, node.inputs[1], node.outputs[0] + ".shape", indices.shape());
  }
}

/// Rewrites each Reshape to leave its first size open.
void open_reshapes(Model::Impl& model, const onnx::Names& active) {
  std::vector<onnx::Node*> reshapes;
  std::vector<std::string> results;
  for (onnx::Node& node : model.nodes) {
    if (!gives(node, "Reshape", active)) continue;
    reshapes.push_back(&node);
    results.push_back(node.outputs[0]);
  }
  const Exprs values = onnx::build_as_declared(model, results);
  for (std::size_t i = 0; i < reshapes.size(); ++i) {
    Shape target = values[i].shape();
    if (target.empty()) continue;
    target[0] = -1;
    if (!std::ranges::all_of(target, &Size::known) || contains(target, Size(0))) continue;
    onnx::store_sizes(model, reshapes[i]->inputs[1], results[i] + ".shape", to_extents(target));
  }
}

/// Rewrites each Resize that is given the size that its first axis has, to leave that axis out.
void open_resizes(Model::Impl& model) {
  const onnx::Names needed = onnx::needed_values(model);
  std::vector<onnx::Node*> resizes;
  std::vector<std::string> ends;
  for (onnx::Node& node : model.nodes) {
    if (!gives(node, "Resize", needed) || node.opset < 18 || node.inputs.size() != 4 ||
        !node.inputs[1].empty() || !model.weights.values.contains(node.inputs[3]) ||
        node.attributes.contains("axes")) {
      continue;
    }
    resizes.push_back(&node);
    ends.insert(ends.end(), {node.inputs[0], node.outputs[0], node.inputs[3]});
  }
  const Exprs values = onnx::build_as_declared(model, ends);
  for (std::size_t i = 0; i < resizes.size(); ++i) {
    const Shape& shape = values[3 * i + 1].shape();
    const auto policy = resizes[i]->attributes.find("keep_aspect_ratio_policy");
    const bool stretches = policy == resizes[i]->attributes.end() ||
                           std::get<std::string>(policy->second) == "stretch";
    if (!stretches || shape.size() < 2 || count(values[3 * i + 2]) == 0 ||
        shape[0] != values[3 * i].shape(0)) {
      continue;
    }
    const Axes axes = axis_range(1, static_cast<int>(shape.size()));
    resizes[i]->attributes["axes"] = Extents(axes.begin(), axes.end());
    onnx::store_sizes(model, resizes[i]->inputs[3], ends[3 * i + 1] + ".sizes",
                      to_extents(permuted(shape, axes)));
  }
}

/// Repeats for each sample what a Concat joins to a batch of 1, such as a transformer's class
/// token.
void open_concats(Model::Impl& model, const onnx::Names& active) {
  constexpr Int kFirstWithExpand = 8;
  onnx::Names taken = onnx::value_names(model);
  for (std::size_t i = 0; i < model.nodes.size(); ++i) {
    onnx::Node concat = model.nodes[i];
    const auto is_stored = [&](const std::string& name) { return !active.contains(name); };
    if (!gives(concat, "Concat", active) || concat.opset < kFirstWithExpand ||
        std::ranges::none_of(concat.inputs, is_stored)) {
      continue;
    }
    const Expr joined = onnx::build_as_declared(model, {concat.outputs[0]})[0];
    if (joined.shape(0) != 1 || joined.ndim() < 2) continue;
    const auto insert = [&](const std::string& op, std::vector<std::string> inputs,
                            onnx::Attributes attributes = {}) {
      const std::string name = onnx::claim_name(concat.outputs[0] + "." + op, taken);
      model.nodes.insert(
          model.nodes.begin() + static_cast<Int>(i++),
          {op, "", name, std::move(inputs), {name}, std::move(attributes), concat.opset});
      return name;
    };
    const auto sizes = [&](const Extents& values) {
      return onnx::store(model, concat.outputs[0] + ".sizes",
                         Tensor::from(values, {std::ssize(values)}));
    };
    const std::string shape =
        insert("Shape", {*std::ranges::find_if_not(concat.inputs, is_stored)});
    const std::string batch = insert("Gather", {shape, sizes({0})});
    const std::string target =
        insert("Concat", {batch, sizes(Extents(joined.ndim() - 1, 1))}, {{"axis", Int{0}}});
    for (std::string& input : concat.inputs) {
      if (is_stored(input)) input = insert("Expand", {input, target});
    }
    model.nodes[i] = std::move(concat);
  }
}

Model::Impl freed(Model::Impl model) {
  Shape batches;
  onnx::Names sizes;
  for (const Model::Value& input : model.inputs) {
    const Shape shape = input.shape.value_or(Shape());
    if (shape.size() < 2) fail<ModelError>("input \"{}\" does not declare a batch", input.name);
    batches.push_back(shape[0]);
    for (const Size& size : shape) sizes.insert(size.name().value_or(""));
  }
  if (batches.empty()) fail<ModelError>("the model has no inputs");
  if (std::ranges::none_of(batches, &Size::known)) return model;
  if (std::ranges::count(batches, batches[0]) != std::ssize(batches)) {
    fail<ModelError>("the inputs start with different sizes, {}", batches);
  }

  onnx::Names inputs;
  for (const Model::Value& input : model.inputs) inputs.insert(input.name);
  const onnx::Names active = onnx::computed_from(model, inputs);
  reshape_gathers(model, active);
  open_reshapes(model, active);
  open_resizes(model);
  open_concats(model, active);
  const std::string batch = onnx::claim_name("batch", sizes);
  for (Model::Value& input : model.inputs) {
    if (input.shape) input.shape->front() = batch;
  }
  const Exprs results = onnx::build_as_declared(model, model.output_names);
  Proof(batch).check(results);
  for (std::size_t i = 0; i < results.size(); ++i) model.outputs[i].shape = results[i].shape();
  return model;
}

}  // namespace

std::variant<Model::Impl, std::string> onnx::free_batch(const Model::Impl& model) {
  try {
    return freed(model);
  } catch (const Error& error) {
    return text("the batch cannot be freed: {}", error.what());
  }
}

bool Model::takes_any_batch() const {
  return std::holds_alternative<Impl>(onnx::free_batch(*impl_));
}

Model Model::with_free_batch() const {
  auto result = onnx::free_batch(*impl_);
  if (const auto* why = std::get_if<std::string>(&result)) {
    fail<ModelError>("{}: {}", impl_->file, *why);
  }
  return Model(std::make_shared<const Impl>(std::get<Impl>(std::move(result))));
}

}  // namespace faltung
