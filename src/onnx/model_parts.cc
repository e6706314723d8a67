// Taking a model apart, and putting it together around other parameters.
#include "graph/walk.h"
#include "onnx/model.h"

namespace faltung {
namespace {

std::map<std::string, Parameter> all_state(const Model::Parts& parts) {
  std::map<std::string, Parameter> all = parts.parameters;
  all.insert(parts.statistics.begin(), parts.statistics.end());
  return all;
}

}  // namespace

Model::Parts Model::parts() const {
  Parts parts{impl_->file,       "",        parameters(), statistics(), properties(),
              impl_->axis_names, impl_->rng};
  in_context(impl_->file, [&] {
    onnx::Graph graph = onnx::graph_of(*impl_);
    // The integers of a quantised weight stay, since loading finds its parameter through them.
    for (const auto& [name, x] : all_state(parts)) {
      const auto value = impl_->weights.values.find(name);
      if (value != impl_->weights.values.end() && value->second.expr().is(x))
        graph.initializers.erase(name);
    }
    parts.graph = onnx::encode_graph(graph);
  });
  return parts;
}

Model::Model(const Parts& parts) {
  in_context(parts.file, [&] {
    const std::map<std::string, Parameter> state = all_state(parts);
    onnx::Graph graph = onnx::parse_graph(parts.graph);
    for (const auto& [name, x] : state)
      graph.initializers.try_emplace(name, onnx::StoredTensor::of(x.value()));
    Impl model = onnx::read_model(std::move(graph), parts.file);

    onnx::Weights& weights = model.weights;
    for (const auto& [name, x] : state) {
      const auto value = weights.values.find(name);
      if (value == weights.values.end()) continue;
      const Expr old = value->second.expr();
      if (const auto found = weights.parameters.find(name); found != weights.parameters.end()) {
        value->second = replace({old}, {found->second}, {x})[0];
      } else if (old.dtype() == x.dtype()) {
        value->second = x;
      } else {
        fail<ModelError>("the quantised weight \"{}\" cannot be copied", name);
      }
    }
    weights.parameters = parts.parameters;
    weights.statistics = parts.statistics;
    model.header.properties = parts.properties;
    model.axis_names = parts.axis_names;
    model.rng = parts.rng;
    impl_ = std::make_shared<const Impl>(std::move(model));
  });
}

}  // namespace faltung
