// ONNX models.
#include <map>

#include "default_mode.h"
#include "function.h"
#include "record.h"
#include "unlocked.h"

namespace faltung::python {

/// Expressions, which a dict also names.
struct NamedExprs {
  std::vector<Expr> list;
  std::vector<std::string> names{};
};
template <>
struct Convert<NamedExprs> {
  static constexpr auto Name =
      Convert<Exprs>::Name + const_name(" | dict[str, faltung._core.Expr]");
  static NamedExprs load(nb::handle value) {
    if (!nb::isinstance<nb::dict>(value)) return {python::load<Exprs>(value).list};
    return {load_each<Expr>(value.attr("values")()), load_each<std::string>(value.attr("keys")())};
  }
};

namespace {

using Metadata = std::map<std::string, std::string>;

std::vector<Expr> apply_model(const Model& self, const nb::args& inputs,
                              std::optional<bool> training,
                              const std::optional<std::vector<std::string>>& outputs,
                              const std::optional<Random>& rng) {
  if (training.value_or(false) && !self.has_training_mode() && !self.is_quantized()) {
    nb::module_::import_("warnings")
        .attr("warn")(
            "training=True changes nothing: the model has no BatchNormalization or Dropout. "
            "Exporters fold them away by default; docs/onnx.md gives the flags that keep them");
  }
  std::vector<Expr> results =
      self(load_each<Expr>(inputs),
           {outputs.value_or(std::vector<std::string>()), training.value_or(false), rng});
  if (!training && self.has_training_mode()) {
    for (const Expr& y : results) note_default_mode({}, y);
  }
  return results;
}

}  // namespace

void bind_model(nb::module_& m) {
  nb::class_<Model> model(m, "Model", doc("Model"));
  Record<Model::Value>(model, "Model.Value")
      .field("name", &Model::Value::name)
      .field("dtype", &Model::Value::dtype)
      .field("shape", &Model::Value::shape)
      .printable();
  Record<Model::Head>(model, "Model.Head")
      .field("classes", &Model::Head::classes)
      .field("logits", &Model::Head::logits)
      .field("parameters", &Model::Head::parameters)
      .field("features", &Model::Head::features)
      .field("class_axis", &Model::Head::class_axis)
      .field("bias_scale", &Model::Head::bias_scale)
      .printable();
  model.def_prop_ro("inputs", &Model::inputs, doc("Model.inputs"))
      .def_prop_ro("outputs", &Model::outputs, doc("Model.outputs"))
      .def_prop_ro("parameters", &Model::parameters, doc("Model.parameters"))
      .def_prop_ro("frozen", &Model::frozen, doc("Model.frozen"))
      .def("training_summary", &Model::training_summary, doc("Model.training_summary"))
      .def_prop_ro("optional_inputs", &Model::optional_inputs, doc("Model.optional_inputs"))
      .def_prop_ro("properties", &Model::properties, doc("Model.properties"))
      .def("axis_names", &Model::axis_names, "name"_a, doc("Model.axis_names"))
      .def("with_unrelated_sizes", &Model::with_unrelated_sizes, doc("Model.with_unrelated_sizes"))
      .def("type_of", &Model::type_of, "name"_a, doc("Model.type_of"))
      .def_prop_ro("statistics", &Model::statistics, doc("Model.statistics"))
      .def_prop_ro("metadata", &Model::metadata, doc("Model.metadata"))
      .def_prop_ro("has_training_mode", &Model::has_training_mode, doc("Model.has_training_mode"))
      .def_prop_ro("is_quantized", &Model::is_quantized, doc("Model.is_quantized"))
      .def_prop_ro("takes_any_batch", &Model::takes_any_batch, doc("Model.takes_any_batch"))
      .def("with_free_batch", &Model::with_free_batch, doc("Model.with_free_batch"))
      .def(
          "graph",
          [](const Model& self, const nb::args& arguments) {
            const auto given = load<Function::Arguments>(arguments);
            return unlocked([&] { return self.graph(given); });
          },
          nb::sig(
              "def graph(self, *arguments: faltung.typing.ArrayLike) -> list[faltung._core.Expr]"),
          doc("Model.graph"))
      .def_prop_ro("values", &Model::values, doc("Model.values"))
      .def("with_outputs", &Model::with_outputs, "names"_a, doc("Model.with_outputs"))
      .def("with_momentum", &Model::with_momentum, "momentum"_a, doc("Model.with_momentum"))
      .def("head", &Model::head, doc("Model.head"))
      .def("with_head", &Model::with_head, "classes"_a, "seed"_a = 0, doc("Model.with_head"))
      .def(
          "save",
          [](const Model& self, const std::filesystem::path& path,
             const std::optional<Metadata>& metadata, bool external_data) {
            unlocked([&] { self.save(path, {metadata.value_or(Metadata()), external_data}); });
          },
          "path"_a, nb::kw_only(), "metadata"_a = nb::none(), "external_data"_a = false,
          doc("Model.save"))
      .def("__call__", &apply_model, "inputs"_a, "training"_a = nb::none(),
           "outputs"_a = nb::none(), "rng"_a = nb::none(),
           nb::sig("def __call__(self, *inputs: faltung.typing.ExprLike, training: bool = False, "
                   "outputs: collections.abc.Iterable[str] | None = None, "
                   "rng: faltung._core.Random | None = None) -> list[faltung._core.Expr]"),
           doc("Model.operator()"));
  bind_quantize(m, model);
  bind_session(m);
  def_compile<Model, std::optional<std::vector<std::string>>>(
      model, "compile",
      [](const Model& whole, const std::optional<std::vector<std::string>>& outputs,
         const FunctionOptions& options) {
        const Model self = outputs ? whole.with_outputs(*outputs) : whole;
        const auto is_tensor = [&](const Model::Value& x) {
          return self.type_of(x.name).starts_with("tensor");
        };
        using Compiled = nb::typed<nb::object, FunctionObject>;
        if (!std::ranges::all_of(self.inputs(), is_tensor) ||
            !std::ranges::all_of(self.outputs(), is_tensor))
          return Compiled(session_object(self, options));
        return Compiled(nb::cast(FunctionObject{unlocked([&] { return self.compile(options); }),
                                                false, options.keep_on_device}));
      },
      "outputs"_a = nb::none(), doc("Model.compile"));
  def(
      m, "save",
      [](const std::filesystem::path& path, const Exprs& inputs, const NamedExprs& outputs,
         const std::optional<Metadata>& metadata, bool external_data,
         const std::optional<std::vector<std::string>>& output_names) {
        const SaveOptions options{metadata.value_or(Metadata()), external_data,
                                  output_names.value_or(outputs.names)};
        unlocked([&] { save(path, inputs.list, outputs.list, options); });
      },
      "path"_a, "inputs"_a, "outputs"_a, nb::kw_only(), "metadata"_a = nb::none(),
      "external_data"_a = false, "output_names"_a = nb::none());
  def(
      m, "load",
      [](const std::filesystem::path& path) {
        return unlocked([&] { return faltung::load(path); });
      },
      "path"_a);
  def(
      m, "load_bytes",
      [](const nb::bytes& data) {
        const std::string_view bytes(data.c_str(), data.size());
        return unlocked([&] { return load_bytes(bytes); });
      },
      "data"_a);
}

}  // namespace faltung::python
