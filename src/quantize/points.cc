// Where a graph may get its QuantizeLinear nodes: before each layer, and around the operations
// between two layers that a runtime can do on 8 bits.
#include "quantize/network.h"

namespace faltung::quantizer {
namespace {

class PointFinder {
 public:
  PointFinder(const Network& network, const Names& in_float) : network_(network) {
    for (const Layer& layer : network.layers()) {
      if (in_float.contains(layer.name)) continue;
      points_.required.insert(layer.input);
      sums_.insert(layer.output);
    }
    reached_ = points_.required;
    reached_.insert(sums_.begin(), sums_.end());
    for (std::size_t i = 0; i < nodes().size(); ++i) follow(i);
  }

  Network::Points find() && {
    const auto add = [&](const std::string& value) {
      if (!reached_.contains(value)) return;
      if (!points_.required.contains(value) && is_passed(value)) {
        points_.passed.insert(value);
      } else {
        points_.values.push_back(value);
      }
    };
    for (const onnx::Declaration& input : network_.graph().inputs) add(input.name);
    for (const onnx::Node& node : nodes()) std::ranges::for_each(node.outputs, add);
    return std::move(points_);
  }

 private:
  const std::vector<onnx::Node>& nodes() const { return network_.graph().nodes; }

  bool is_read_once(const std::string& value) const {
    return network_.readers(value).size() == 1 && !network_.is_output(value) &&
           !points_.required.contains(value);
  }

  std::string root(const std::string& value) const {
    return roots_.contains(value) && !points_.required.contains(value) ? roots_.at(value) : value;
  }

  /// Notes whether a node's results can come from 8-bit values.
  void follow(std::size_t i) {
    const Role role = network_.role(i);
    const std::vector<std::string> inputs = network_.data_inputs(i);
    const auto is_reached = [&](const std::string& name) { return reached_.contains(name); };
    if (role == Role::other || role == Role::layer || !std::ranges::all_of(inputs, is_reached))
      return;
    const std::string& output = nodes()[i].outputs[0];
    const bool scales = role == Role::affine ||
                        (role == Role::unary && contains(std::array{"Add", "Mul"}, nodes()[i].op));
    const bool joins_layer = sums_.contains(inputs[0]) && is_read_once(inputs[0]);
    if (role == Role::affine && !joins_layer) return;
    reached_.insert(nodes()[i].outputs.begin(), nodes()[i].outputs.end());

    const bool has_one_source =
        role == Role::clamp || role == Role::unary ||
        (role == Role::joins && nodes()[i].op != "Concat" && root(inputs[0]) == root(inputs[1]));
    if (scales && joins_layer) {
      sums_.insert(output);
      absorbed_.insert(inputs[0]);
    } else if (role == Role::clamp &&
               (joins_layer || (joined_.contains(inputs[0]) && is_read_once(inputs[0])))) {
      absorbed_.insert(inputs[0]);
    } else if (has_one_source) {
      roots_[output] = root(inputs[0]);
    } else if (role == Role::joins) {
      joined_.insert(output);
    }
  }

  bool is_passed(const std::string& value) const {
    const auto goes_on = [&](std::size_t reader) {
      return roots_.contains(nodes()[reader].outputs[0]);
    };
    return absorbed_.contains(value) ||
           (roots_.contains(value) && std::ranges::all_of(network_.readers(value), goes_on));
  }

  const Network& network_;
  Network::Points points_;
  Names reached_;
  /// The results of layers with any scales and shifts after them, and those of Role::joins.
  Names sums_, joined_;
  /// The values whose one reader becomes a part of the step that makes them.
  Names absorbed_;
  /// For each value inside or after an activation, the value that it is a function of.
  std::map<std::string, std::string> roots_;
};

}  // namespace

Network::Points Network::points(const Names& in_float) const {
  return PointFinder(*this, in_float).find();
}

}  // namespace faltung::quantizer
