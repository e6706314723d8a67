// What all layers have in common: their parts, their state and their description.
#include <faltung/nn.h>

#include <algorithm>

#include "graph/check.h"
#include "ops/leaves.h"
#include "train/names.h"

namespace faltung::nn {
namespace {

/// The innermost layer that this thread is applying, if that one has listed its parts.
thread_local const Layer* whole = nullptr;

void check_is_listed(const Layer& part) {
  for (const auto& [name, x] : part.parameters()) {
    const auto is_it = [&x = x](const auto& entry) { return entry.second.is(x); };
    if (whole == nullptr || std::ranges::any_of(whole->parameters(), is_it)) continue;
    fail(
        "Layer: \"{}\" would not be trained, since its layer is called but is not in `parts`; to "
        "freeze it, list it there and leave it out of the optimiser",
        x.name());
  }
}

std::string first_few(const std::vector<std::string>& names) {
  constexpr std::size_t kShown = 5;
  const std::string shown = join(std::span(names).first(std::min(kShown, names.size())), ", ");
  return names.size() > kShown ? text("{} and {} more", shown, names.size() - kShown) : shown;
}

}  // namespace

Layer::Layer(Forward forward, const std::vector<Layer>& parts,
             const std::vector<Parameter>& parameters)
    : summary_("Layer"),
      forward_(std::move(forward)),
      parts_(std::make_shared<const std::vector<Layer>>(parts)) {
  for (const Parameter& x : parameters) own_state_.emplace_back(x.name(), x);
  std::vector<Parameter> all = parameters;
  for (const Layer& part : parts) {
    for (const auto& entry : part.parameters()) all.push_back(entry.second);
  }
  parameters_ = train::with_distinct_names(all, train::Numbering::as_listed);
}

Layer::Layer(const std::string& kind, const std::string& name)
    : name_(name.empty() ? train::numbered_name(kind) : name), has_given_name_(!name.empty()) {}

Parameter Layer::add_parameter(const std::string& role, const Tensor& value) {
  return parameters_.emplace_back(name_ + "." + role, add_buffer(role, value)).second;
}

Parameter Layer::add_buffer(const std::string& role, const Tensor& value) {
  return own_state_.emplace_back(role, parameter(value, name_ + "." + role)).second;
}

void Layer::set_summary(std::string summary, bool has_training_mode) {
  summary_ = std::move(summary);
  has_training_mode_ = has_training_mode;
}

Expr Layer::operator()(const Expr& x, bool training) const {
  return apply([&] { return forward_(x, training); });
}

Expr Layer::apply(const std::function<Expr()>& build) const {
  check_is_listed(*this);
  const auto restore = [outer = whole](const Layer* /*self*/) { whole = outer; };
  const std::unique_ptr<const Layer, decltype(restore)> applying(this, restore);
  whole = parts_ ? this : nullptr;
  if (name_.empty()) return build();
  for (const auto& entry : parameters_) train::note_use(entry.second);
  const NameScope scope(name_);
  return build();
}

const std::vector<Layer>& Layer::parts() const {
  static const std::vector<Layer> kNone;
  return parts_ ? *parts_ : kNone;
}

bool Layer::has_training_mode() const {
  return has_training_mode_ || std::ranges::any_of(parts(), &Layer::has_training_mode);
}

Layer Layer::keyed(std::string key) const {
  Layer copy = *this;
  copy.key_ = std::move(key);
  return copy;
}

void Layer::collect_state(const std::string& prefix, NamedParameters& state) const {
  const std::string start = has_given_name_ ? name_ + "." : prefix;
  for (const auto& [role, x] : own_state_) state.emplace_back(start + role, x);
  for (std::size_t i = 0; const Layer& part : parts()) {
    part.collect_state(text("{}{}.", start, part.key_.empty() ? std::to_string(i) : part.key_),
                       state);
    ++i;
  }
}

StateDict Layer::state_dict() const {
  NamedParameters state;
  collect_state("", state);
  StateDict result;
  const Snapshot moment;
  for (const auto& [name, x] : state) result[name] = x.value().copy();
  return result;
}

std::vector<std::string> Layer::load_state_dict(const StateDict& state, bool strict) const {
  return in_context("load_state_dict", [&] {
    NamedParameters own;
    collect_state("", own);
    StateDict unused = state;
    std::vector<std::string> missing;
    std::map<Variable*, Tensor> stores;
    for (const auto& [name, x] : own) {
      if (!state.contains(name)) {
        missing.push_back(name);
        continue;
      }
      const Tensor& value = state.at(name);
      if (to_shape(value.shape()) != x.shape() || is_float(value.dtype()) != is_float(x.dtype()))
        fail<ShapeError>("\"{}\" is {}, but the layer has {}", name, value, x);
      stores[&variable_of(x)] = value.to("cpu").astype(x.dtype()).copy();
      unused.erase(name);
    }
    std::vector<std::string> extra;
    for (const auto& [name, value] : unused) {
      // PyTorch's batch norms count their batches, which only its cumulative averages need.
      if (!name.ends_with("num_batches_tracked")) extra.push_back(name);
    }
    std::vector<std::string> faults;
    if (!missing.empty()) faults.push_back("it lacks the layer's " + first_few(missing));
    if (!extra.empty()) faults.push_back("it has " + first_few(extra) + ", which the layer lacks");
    if (!faults.empty() && (strict || stores.empty())) fail("{}", join(faults, "; "));
    Variable::store({stores.begin(), stores.end()});
    return missing;
  });
}

std::string Layer::outline(const std::string& indent) const {
  std::string result = summary_.empty() ? "function" : summary_;
  if (has_given_name_) result += text(" \"{}\"", name_);
  for (std::size_t i = 0; const Layer& part : parts()) {
    result += text("\n{}  {}: {}", indent, part.key_.empty() ? std::to_string(i) : part.key_,
                   part.outline(indent + "  "));
    ++i;
  }
  return result;
}

std::string Layer::describe() const {
  Int values = 0;
  for (const auto& [name, x] : parameters_) values += count(x);
  return parts_ ? text("{}\n{} trainable values", outline(""), values) : outline("");
}

}  // namespace faltung::nn
