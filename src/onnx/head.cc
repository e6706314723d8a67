// Finding a classifier's last layer, and replacing it.
#include <algorithm>
#include <cmath>
#include <random>

#include "functions/softmax.h"
#include "graph/walk.h"
#include "onnx/model.h"
#include "ops/annotations.h"
#include "ops/conv.h"
#include "ops/leaves.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/movement.h"

namespace faltung::onnx {
namespace {

/// A parameter of the head, and where the file reads it.
struct Weight {
  std::string name;
  std::size_t node;
  /// kWhole if it has none.
  int class_axis;
};

struct Found {
  Model::Head head;
  /// The layer's matrix, and then its bias if it has one.
  std::vector<Weight> weights;
  /// The file's Reshapes after the layer, whose targets may hold the number of classes.
  std::vector<std::size_t> reshapes;
};

/// The shapes of these values, each of which must hold one score for each sample and class.
std::vector<Shape> score_shapes(const Model::Impl& model, const std::vector<std::string>& names,
                                const Size& classes) {
  std::vector<Shape> shapes;
  for (const Expr& y : build_as_declared(model, names)) {
    const Shape& shape = y.shape();
    if (y.ndim() < 2 || shape[1] != classes ||
        element_count({shape.begin() + 2, shape.end()}) != 1) {
      fail<ModelError>("\"{}\" is {}, not (batch, {})", names[shapes.size()], y, classes);
    }
    shapes.push_back(shape);
  }
  return shapes;
}

/// Follows the axis of the classes through the imported graph, from the output back to the weights.
class HeadFinder {
 public:
  explicit HeadFinder(const Model::Impl& model) : model_(model) {
    if (model.outputs.size() != 1) fail<ModelError>("it has {} outputs", model.outputs.size());
    Names taken;
    for (Node& node : model_.nodes) node.name = claim_name(node.name, taken);
    y_ = build_as_declared(model_, model.output_names)[0];
    if (y_.ndim() < 2) fail<ModelError>("its output is {}, not (batch, classes)", y_);
    for (const Expr& x : topological_order({y_})) {
      const auto is_active = [&](const Expr& in) { return active_.contains(&in.node()); };
      if (as<Input>(x) || std::ranges::any_of(x.node().inputs, is_active))
        active_.insert(&x.node());
    }
  }

  Found find() && {
    found_.head.logits = model_.output_names[0];
    while (!as<Matmul>(y_) && !as<Conv>(y_)) step_back();
    add_matrix();
    found_.head.features = model_.nodes[source_of(y_)].inputs[0];
    found_.head.class_axis = found_.weights.back().class_axis;
    std::ranges::reverse(found_.weights);
    add_idle_nodes();
    for (const Weight& weight : found_.weights) found_.head.parameters.push_back(weight.name);
    score_shapes(model_, {found_.head.logits, model_.output_names[0]}, found_.head.classes);
    return std::move(found_);
  }

 private:
  /// The node of the file that made x.
  std::size_t source_of(const Expr& x) const {
    const auto node = std::ranges::find(model_.nodes, x.name(), &Node::name);
    if (node == model_.nodes.end()) fail<ModelError>("\"{}\" is no layer", x.name());
    return node - model_.nodes.begin();
  }
  std::string describe(const Expr& x) const {
    return text("{} \"{}\"", model_.nodes[source_of(x)].op, x.name());
  }

  void step_back() {
    const Exprs& in = y_.node().inputs;
    if (in.empty())
      fail<ModelError>("no Gemm, MatMul or Conv lies between \"{}\" and the output", y_.name());
    // Paddle's converter ends a model with x * 1 + 0.
    const bool is_idle = (is_map(y_, Scalar::multiply) && uniform_value(in[1]) == 1) ||
                         (is_map(y_, Scalar::add) && uniform_value(in[1]) == 0);
    const bool moves = as<Reshape>(y_) || as<Cast>(y_) || is_annotation(y_) || is_idle;
    if ((as<Softmax>(y_) || is_map(y_, Scalar::sigmoid)) && only_moved_) {
      found_.head.logits = model_.nodes[source_of(y_)].inputs[0];
      only_moved_ = false;
      y_ = Expr(in[0]);
      return;
    }
    only_moved_ = only_moved_ && moves;

    // A ReLU and a mean follow the 1x1 convolution of a network such as SqueezeNet.
    using enum Scalar;
    const Map* map = as<Map>(y_);
    const auto is_active = [&](const Expr& x) { return active_.contains(&x.node()); };
    AxisMap axes = y_.node().op->along(in, axis_);
    // One class has no length by which to tell its axis from the others.
    if (y_.shape(axis_) == 1 && (!axes || as<Reshape>(y_)))
      axes = Axes(in.size(), std::min(1, in[0].ndim() - 1));
    const auto next = std::ranges::find_if(in, is_active) - in.begin();
    if (!axes || std::ranges::count_if(in, is_active) != 1 || (*axes)[next] == kWhole ||
        (map != nullptr && !contains(std::array{add, multiply, divide, relu}, map->op))) {
      refuse();
    }
    for (Int i = 0; i < std::ssize(in); ++i) {
      if (i == next || std::ranges::none_of(topological_order({in[i]}), is_parameter)) continue;
      if (!is_map(y_, add) || !found_.weights.empty()) refuse();
      add_weight(y_, i, (*axes)[i]);
    }
    // Between the product and the bias, a factor is the weight's alone.
    if (const auto factor = uniform_value(in[in.size() - 1 - next]);
        factor && !found_.weights.empty()) {
      if (is_map(y_, multiply)) scale_ratio(*factor, true);
      if (is_map(y_, divide)) scale_ratio(*factor, false);
    }
    axis_ = (*axes)[next];
    y_ = Expr(in[next]);
  }

  [[noreturn]] void refuse() const {
    fail<ModelError>("it ends in {}, not in a Gemm, MatMul or 1x1 Conv", describe(y_));
  }

  void add_matrix() {
    const int axis = as<Conv>(y_) ? 1 : y_.ndim() - 1;
    const AxisMap axes = y_.node().op->along(y_.node().inputs, axis);
    const Shape& w = operand(y_, 1).shape();
    if (!axes || (as<Conv>(y_) && element_count({w.begin() + 2, w.end()}) != 1)) {
      fail<ModelError>("{}, with weights of {}, is not a dense layer", describe(y_), w);
    }
    add_weight(y_, 1, (*axes)[1]);
    if (found_.weights.back().class_axis == kWhole) refuse();
    found_.head.classes = y_.shape(axis).value();
  }

  /// Follows an axis of an operand back to its parameter, through moves and constant factors.
  void add_weight(Expr reader, std::size_t i, int axis) {
    Expr x = operand(reader, i);
    while (!is_parameter(x)) {
      const Exprs& in = x.node().inputs;
      const bool scales =
          is_map(x, Scalar::multiply) && (uniform_value(in[0]) || uniform_value(in[1]));
      if (!scales && !as<Reshape>(x) && !as<Transpose>(x) && !as<Broadcast>(x) && !as<Cast>(x) &&
          !is_annotation(x)) {
        fail<ModelError>("{} uses a value that is not a stored weight", describe(y_));
      }
      if (scales)
        scale_ratio(uniform_value(in[0]).value_or(uniform_value(in[1]).value_or(1)),
                    !is_map(y_, Scalar::add));
      const std::size_t next = scales && uniform_value(in[0]) ? 1 : 0;
      if (axis != kWhole) axis = x.node().op->along(in, axis).value_or(Axes{kWhole, kWhole})[next];
      reader = std::exchange(x, Expr(in[next]));
    }
    const std::size_t node = source_of(reader);
    // A bias of one element has nothing by which to tell its axes apart. A Conv's is a vector, and
    // the others broadcast against (batch, classes, ...).
    if (count(x) == 1 && is_map(y_, Scalar::add)) {
      axis = model_.nodes[node].op == "Conv" ? 0 : std::max(x.ndim() - y_.ndim() + 1, kWhole);
    }
    for (const std::string& name : model_.nodes[node].inputs) {
      if (is_weight(name) && model_.weights.parameters.at(name).is(x))
        return found_.weights.push_back({name, node, axis});
    }
    fail<ModelError>("{} uses a value that is not a stored weight", describe(y_));
  }

  void scale_ratio(double factor, bool is_weights) {
    found_.head.bias_scale *= is_weights ? 1 / factor : factor;
  }

  bool is_weight(const std::string& name) const { return model_.weights.parameters.contains(name); }

  /// Finds the parts of the head that may leave no trace in the imported graph.
  void add_idle_nodes() {
    const Node& layer = model_.nodes[source_of(y_)];
    // A Gemm may multiply its bias by 0.
    if (found_.weights.size() == 1 && layer.inputs.size() > 2 && is_weight(layer.inputs[2])) {
      const int last = model_.weights.parameters.at(layer.inputs[2]).ndim() - 1;
      found_.weights.push_back({layer.inputs[2], source_of(y_), last});
    }
    const Names later = computed_from(model_, {layer.outputs[0]});
    for (std::size_t i = 0; i < model_.nodes.size(); ++i) {
      const Node& node = model_.nodes[i];
      if (node.op == "Reshape" && later.contains(node.outputs[0])) found_.reshapes.push_back(i);
    }
  }

  /// With a name of its own for each node, by which an expression leads back to it.
  Model::Impl model_;
  /// The values that are computed from the inputs.
  NodeSet active_;
  /// How far back the search has come, and where the classes lie there.
  Expr y_;
  int axis_ = 1;
  bool only_moved_ = true;
  Found found_{};
};

/// Points an input at a new parameter, which takes the old one's name unless another node reads it.
void replace_weight(Model::Impl& model, std::string& input, const Extents& shape, double bound,
                    std::mt19937_64& bits) {
  // The standard fixes the generator's output, but not that of its distributions.
  std::vector<double> values(element_count(to_shape(shape)).value());
  for (double& value : values) value = (static_cast<double>(bits() >> 11U) * 0x1p-52 - 1) * bound;
  const std::string old = std::exchange(input, "");
  const DType dtype = model.weights.parameters.at(old).dtype();
  const auto reads = [&](const Node& node) { return std::ranges::count(node.reads(), old) != 0; };
  if (std::ranges::none_of(model.nodes, reads)) {
    model.weights.values.erase(old);
    model.weights.parameters.erase(old);
    model.weights.origins.erase(old);
    std::erase_if(model.optional_inputs, [&](const auto& each) { return each.name == old; });
  }
  input = store(model, old, Tensor::from(values, shape).astype(dtype));
}

Model::Impl replace_head(Model::Impl model, const Found& found, Int classes, std::uint64_t seed) {
  std::vector<std::string> reshaped;
  reshaped.reserve(found.reshapes.size());
  for (const std::size_t i : found.reshapes) reshaped.push_back(model.nodes[i].outputs[0]);
  const std::vector<Shape> shapes = score_shapes(model, reshaped, found.head.classes);
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    Extents target(shapes[i].size(), 1);
    target[0] = -1;
    target[1] = classes;
    store_sizes(model, model.nodes[found.reshapes[i]].inputs[1], reshaped[i] + ".shape", target);
  }

  std::mt19937_64 bits(seed);
  const Expr matrix = model.weights.parameters.at(found.weights[0].name);
  // As PyTorch starts a linear layer.
  const double bound =
      1 / std::sqrt(static_cast<double>(count(matrix)) / static_cast<double>(found.head.classes));
  for (const auto& [name, node, class_axis] : found.weights) {
    Extents shape = extents(model.weights.parameters.at(name));
    if (class_axis != kWhole) shape[class_axis] = classes;
    if (Node& reader = model.nodes[node]; reader.op == "Reshape") {
      Extents target = extents(build_as_declared(model, {reader.outputs[0]})[0]);
      const auto axis = std::ranges::find(target.rbegin(), target.rend(), found.head.classes);
      if (axis != target.rend()) *axis = -1;
      store_sizes(model, reader.inputs[1], reader.outputs[0] + ".shape", target);
    }
    replace_weight(model, *std::ranges::find(model.nodes[node].inputs, name), shape, bound, bits);
  }
  Shape scores = score_shapes(model, model.output_names, classes)[0];
  model.outputs[0].shape = std::move(scores);
  return model;
}

template <class Work>
auto about_head(const Model::Impl& model, const Work& work) {
  try {
    return work(HeadFinder(model).find());
  } catch (const Error& error) {
    fail<ModelError>("{}: the classifier's head is not recognised: {}", model.file, error.what());
  }
}

}  // namespace
}  // namespace faltung::onnx

namespace faltung {

Model::Head Model::head() const {
  return onnx::about_head(*impl_, [](const onnx::Found& found) { return found.head; });
}

Model Model::with_head(std::int64_t classes, std::uint64_t seed) const {
  if (classes < 1) fail("with_head: classes is {}, but must be at least 1", classes);
  return onnx::about_head(*impl_, [&](const onnx::Found& found) {
    return Model(std::make_shared<const Impl>(onnx::replace_head(*impl_, found, classes, seed)));
  });
}

}  // namespace faltung
