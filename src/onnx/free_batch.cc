// Freeing a batch axis that the export fixed. Each Reshape gets a target that leaves its first size
// open and gives the same shape as before at the old batch. The graph is then built with an unknown
// batch, and accepted only if every operation in it keeps the samples apart and treats them alike.
// So each sample's result is what the file gives for it.
#include <algorithm>

#include "functions/norm.h"
#include "functions/pool.h"
#include "functions/softmax.h"
#include "graph/walk.h"
#include "onnx/model.h"
#include "ops/annotations.h"
#include "ops/conv.h"
#include "ops/gather.h"
#include "ops/leaves.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/reduce.h"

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
  static constexpr int kNone = -1;

  bool varies(const Size& size) const { return size.substitute(one_) != size; }
  auto varying() const {
    return [this](const Size& size) { return varies(size); };
  }
  int axis_of(const Expr& x) const {
    const auto found = std::ranges::find_if(x.shape(), varying());
    return found == x.shape().end() ? kNone : static_cast<int>(found - x.shape().begin());
  }

  /// Given that it holds for the operands.
  bool holds(const Expr& y) const {
    const Exprs& in = y.node().inputs;
    if (const auto* literal = as<Literal>(y)) {
      const Size* size = std::get_if<Size>(&literal->value);
      return size == nullptr || !varies(*size);
    }
    const auto is_shared = [&](const Expr& x) { return axis_of(x) == kNone; };
    const auto moves = [&](const auto* op) {
      return op != nullptr && std::ranges::any_of(op->start, varying());
    };
    if (moves(as<Slice>(y)) || moves(as<Pad>(y))) return false;
    const int axis = axis_of(y);
    if (axis == kNone) return std::ranges::all_of(in, is_shared);
    const Size& size = y.shape(axis);
    if (std::ranges::count_if(y.shape(), varying()) > 1 || size != size.substitute(one_) * batch_) {
      return false;
    }
    if (as<Input>(y) || as<Transpose>(y) || as<Broadcast>(y)) return true;
    if (as<Reshape>(y)) {
      const auto before = [&](const Expr& x) {
        return element_count({x.shape().begin(), x.shape().begin() + axis_of(x)});
      };
      return !is_shared(in[0]) && before(in[0]) == before(y) &&
             element_count(in[0].shape()) == element_count(y.shape());
    }

    const auto is_alike = [&](const Expr& x) {
      return axis_of(x) == axis && x.shape(axis) == size;
    };
    const bool all = std::ranges::all_of(in, is_alike);
    const bool first =
        !in.empty() && is_alike(in[0]) && std::all_of(in.begin() + 1, in.end(), is_shared);
    const auto keeps = [&](const auto* op) { return op->start[axis] == 0 && op->step[axis] == 1; };
    if (is_elementwise(y) || as<ExpectShape>(y) || as<StopGradient>(y) || as<Reduce>(y)) return all;
    if (as<Conv>(y) || as<Pool>(y) || as<BatchNorm>(y)) return first && axis == 0;
    if (const auto* op = as<Slice>(y)) return first && keeps(op);
    if (const auto* op = as<Pad>(y)) return first && keeps(op);
    if (const auto* op = as<Softmax>(y)) return all && op->axis != axis;
    if (const auto* op = as<Concat>(y)) return all && op->axis != axis;
    if (const auto* op = as<Gather>(y)) return (all || first) && op->axis != axis;
    if (as<Matmul>(y)) return axis < y.ndim() - 2 ? all : first && axis == y.ndim() - 2;
    return false;
  }

  Size batch_;
  Bindings one_;
};

/// Rewrites the Reshapes of values that come from the inputs.
void open_reshapes(Model::Impl& model) {
  const onnx::Names needed =
      onnx::needed_values(model.nodes, {model.output_names.begin(), model.output_names.end()});
  onnx::Names active;
  for (const Model::Value& input : model.inputs) active.insert(input.name);
  const auto is_active = [&](const std::string& name) { return active.contains(name); };
  std::vector<onnx::Node*> reshapes;
  std::vector<std::string> results;
  for (onnx::Node& node : model.nodes) {
    if (node.op == "Shape" || std::ranges::none_of(node.reads(), is_active)) continue;
    active.insert(node.outputs.begin(), node.outputs.end());
    active.erase("");
    if (node.op != "Reshape" || node.outputs.empty() || !needed.contains(node.outputs[0])) continue;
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
  const onnx::Names needed =
      onnx::needed_values(model.nodes, {model.output_names.begin(), model.output_names.end()});
  std::vector<onnx::Node*> resizes;
  std::vector<std::string> ends;
  for (onnx::Node& node : model.nodes) {
    if (node.op != "Resize" || node.opset < 18 || node.inputs.size() != 4 ||
        !node.inputs[1].empty() || !model.weights.values.contains(node.inputs[3]) ||
        node.attributes.contains("axes") || node.outputs.empty() ||
        !needed.contains(node.outputs[0])) {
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

  open_reshapes(model);
  open_resizes(model);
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
