#include "copying.h"

#include "options.h"

namespace faltung::python {
namespace {

using Named = std::map<std::string, Parameter>;

nb::dict parameters_dict(const Named& parameters) {
  nb::dict result;
  for (const auto& [name, x] : parameters) result[nb::cast(name)] = x;
  return result;
}

template <class T>
std::map<std::string, T> load_dict(const nb::dict& values) {
  std::map<std::string, T> result;
  for (const auto& [name, value] : values) result.emplace(load<std::string>(name), load<T>(value));
  return result;
}

void bind_model_parts(nb::module_& m) {
  m.def("_model_parts", [](const Model& model) {
    const Model::Parts parts = model.parts();
    nb::dict result;
    result["file"] = std::filesystem::path(parts.file);
    result["graph"] = nb::bytes(parts.graph.data(), parts.graph.size());
    result["parameters"] = parameters_dict(parts.parameters);
    result["statistics"] = parameters_dict(parts.statistics);
    result["properties"] = parts.properties;
    result["axis_names"] = nb::dict();
    for (const auto& [name, axes] : parts.axis_names) result["axis_names"][nb::cast(name)] = axes;
    result["rng"] = parts.rng;
    return result;
  });
  m.def("_model_of", [](const nb::dict& parts) {
    const auto graph = nb::cast<nb::bytes>(parts["graph"]);
    const auto dict = [&](const char* key) { return nb::cast<nb::dict>(parts[key]); };
    return Model(Model::Parts{load<std::filesystem::path>(parts["file"]),
                              {graph.c_str(), graph.size()},
                              load_dict<Parameter>(dict("parameters")),
                              load_dict<Parameter>(dict("statistics")),
                              load_dict<std::string>(dict("properties")),
                              load_dict<std::vector<std::string>>(dict("axis_names")),
                              load<Random>(parts["rng"])});
  });
}

}  // namespace

nb::module_ copying() { return nb::module_::import_("faltung._copying"); }

void def_reduce(nb::handle type, const char* reducer) {
  nb::cpp_function_def([reducer](nb::handle self) { return copying().attr(reducer)(self); },
                       nb::scope(type), nb::name("__reduce__"), nb::is_method(),
                       nb::sig("def __reduce__(self) -> tuple[typing.Any, ...]"));
}

void RememberArguments::postcall(PyObject** args, std::size_t count, nb::handle /*result*/) {
  nb::list values;
  for (std::size_t i = 1; i < count; ++i) values.append(nb::handle(args[i]));
  copying().attr("remember_call")(nb::handle(args[0]), values);
}

void bind_copying(nb::module_& m) {
  def_reduce(m.attr("Tensor"), "reduce_tensor");
  def_reduce(m.attr("Parameter"), "reduce_parameter");
  def_reduce(m.attr("Random"), "reduce_random");
  def_reduce(m.attr("Model"), "reduce_model");
  def_reduce(m.attr("nn").attr("Layer"), "reduce_layer");
  def_reduce(m.attr("optim").attr("Optimizer"), "reduce_optimizer");
  def_reduce(m.attr("optim").attr("Schedule"), "reduce_schedule");
  bind_model_parts(m);
  m.def("_streams", &Random::streams);
  m.def("_set_streams", &Random::set_streams);
  m.def("_dropout_rng", [](const nn::Dropout& layer) { return layer.rng(); });
  m.def("_own_state", [](const nn::Layer& layer) {
    std::vector<Parameter> state;
    for (const auto& [role, x] : layer.own_state()) state.push_back(x);
    return state;
  });
  m.def("_optimizer_groups", [](const optim::Optimizer& optimizer) {
    const optim::Params all = optimizer.groups();
    nb::list groups;
    for (std::size_t i = 0; i < all.list().size(); ++i) {
      nb::dict group;
      group["params"] = std::vector{all.list()[i]};
      group["lr"] = all.options(i).lr;
      group["weight_decay"] = all.options(i).weight_decay;
      groups.append(group);
    }
    return groups;
  });
  m.def("_optimizer_state", [](const optim::Optimizer& optimizer) {
    nb::list values;
    for (const Tensor& value : optimizer.state()) values.append(value);
    return values;
  });
  m.def("_load_optimizer_state", [](const optim::Optimizer& optimizer, nb::handle state) {
    optimizer.load_state(load_each<Tensor>(state));
  });
}

}  // namespace faltung::python
