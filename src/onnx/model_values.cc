// Looking inside a model.
#include <algorithm>
#include <numeric>

#include "graph/check.h"
#include "onnx/model.h"

namespace faltung {
namespace {

/// The fewest letters to change in `wanted` so that `name` contains it.
std::size_t distance_within(std::string_view wanted, std::string_view name) {
  // Exporters write "layer4.1" as "/layer4/layer4.1/", or with underscores.
  const auto plain = [](unsigned char c) { return std::isalnum(c) != 0 ? std::tolower(c) : '.'; };
  std::vector<std::size_t> costs(wanted.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  std::size_t best = wanted.size();
  for (const char letter : name) {
    std::size_t diagonal = 0;
    for (std::size_t i = 1; i < costs.size(); ++i) {
      const std::size_t replaced = diagonal + (plain(wanted[i - 1]) == plain(letter) ? 0 : 1);
      diagonal = costs[i];
      costs[i] = std::min({replaced, costs[i] + 1, costs[i - 1] + 1});
    }
    best = std::min(best, costs.back());
  }
  return best;
}

std::vector<std::string> computed_values(const Model::Impl& model) {
  std::vector<std::string> names;
  for (const onnx::Node& node : model.nodes)
    std::ranges::remove_copy(node.outputs, std::back_inserter(names), "");
  return names;
}

/// A type, and a shape unless that depends on what only a call can tell.
std::vector<Model::Value> describe_outputs(const Model::Impl& model) {
  std::vector<Expr> results;
  bool has_shapes = true;
  try {
    results = onnx::rehearse(model);
  } catch (const Error&) {
    results = onnx::rehearse_with_ones(model);
    has_shapes = false;
  }
  std::vector<Model::Value> outputs;
  for (const Expr& y : results)
    outputs.push_back({model.output_names[outputs.size()], y.dtype(),
                       has_shapes ? std::optional(y.shape()) : std::nullopt});
  return outputs;
}

}  // namespace

void onnx::check_value_names(const Model::Impl& model, const std::vector<std::string>& names) {
  constexpr std::size_t kShown = 5;
  if (names.empty()) return;
  const Names known = value_names(model);
  for (const std::string& name : names) {
    if (known.contains(name)) continue;
    std::multimap<std::pair<std::size_t, std::size_t>, std::string> near;
    for (const std::string& each : computed_values(model)) {
      const std::size_t distance = distance_within(name, each);
      if (distance <= name.size() / 3) near.emplace(std::pair(distance, each.size()), each);
    }
    std::vector<std::string> shown;
    for (const auto& entry : near) {
      if (shown.size() < kShown) shown.push_back(text("\"{}\"", entry.second));
    }
    fail("the model has no value named \"{}\"; {}", name,
         shown.empty() ? "`values` lists those that it has"
                       : text("did you mean {}?", join(shown, " or ")));
  }
}

std::vector<std::string> Model::values() const { return computed_values(*impl_); }

Model Model::with_outputs(const std::vector<std::string>& names) const {
  return in_context(impl_->file, [&] {
    if (names.empty()) fail("the list of outputs is empty");
    onnx::check_value_names(*impl_, names);
    Impl model = *impl_;
    model.output_names = names;
    model.outputs = describe_outputs(model);
    for (const Value& output : model.outputs)
      model.axis_names[output.name].resize(output.shape.value_or(Shape()).size());
    return Model(std::make_shared<const Impl>(std::move(model)));
  });
}

Model Model::with_momentum(double momentum) const {
  if (!(momentum >= 0 && momentum <= 1))
    fail("with_momentum: momentum is {}, but must be from 0 to 1", momentum);
  Impl model = *impl_;
  // Not those in branches and loops, whose graphs the two models share.
  for (onnx::Node& node : model.nodes) {
    // ONNX's momentum is the share that the old value keeps.
    if (node.op == "BatchNormalization") node.attributes["momentum"] = 1 - momentum;
  }
  return Model(std::make_shared<const Impl>(std::move(model)));
}

}  // namespace faltung
