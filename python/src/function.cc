// Compiled functions, what they tell about themselves, and ONNX models.
#include <map>
#include <memory>

#include "bind.h"
#include "options.h"

namespace faltung::python {

/// One array stands for a list of one, and not for its rows.
template <>
struct Convert<Function::Arguments> {
  static constexpr auto Name =
      const_name("collections.abc.Iterable[faltung.typing.ArrayLike] | faltung.typing.ArrayLike");
  static Function::Arguments load(nb::handle value) {
    if (is_array(value) || !is_collection(value)) return {python::load<Tensor>(value)};
    return load_each<Tensor>(value);
  }
};

namespace {

struct FunctionObject {
  Function function;
  bool single;  ///< whether it returns its one result bare
  bool keep_on_device;
};

/// Runs `work` while Python's other threads do.
template <class Work>
auto unlocked(const Work& work) {
  const nb::gil_scoped_release unlock;
  return work();
}

Function::Arguments arguments(const FunctionObject& self, const nb::args& args,
                              const nb::kwargs& kwargs) {
  Function::Arguments positional;
  positional.reserve(args.size());
  for (const nb::handle value : args) positional.push_back(load<Tensor>(value));
  if (kwargs.empty()) return positional;
  std::map<std::string, Tensor> named;
  for (const auto& [name, value] : kwargs) named[load<std::string>(name)] = load<Tensor>(value);
  return self.function.arrange(std::move(positional), named);
}

nb::any call(const FunctionObject& self, const nb::args& args, const nb::kwargs& kwargs) {
  const Function::Arguments given = arguments(self, args, kwargs);
  const std::vector<Tensor> results = unlocked([&] { return self.function(given); });
  const auto wrap = [&](const Tensor& result) {
    return self.keep_on_device ? nb::cast(TensorObject{result}) : nb::cast(result);
  };
  if (self.single) return nb::borrow<nb::any>(wrap(results[0]));
  nb::list list;
  for (const Tensor& result : results) list.append(wrap(result));
  return nb::borrow<nb::any>(list);
}

/// The signature of a method that takes a call's arguments.
std::string signature(const std::string& name, const std::string& result,
                      const std::string& keywords = "") {
  return "def " + name + "(self, /, *args: faltung.typing.ArrayLike, " + keywords +
         "**kwargs: faltung.typing.ArrayLike) -> " + result;
}

template <class Result>
void def_query(nb::class_<FunctionObject>& type, const std::string& name, const char* result,
               Result (Function::*query)(const Function::Arguments&) const) {
  type.def(
      name.c_str(),
      [query](const FunctionObject& self, const nb::args& args, const nb::kwargs& kwargs) {
        const Function::Arguments given = arguments(self, args, kwargs);
        return unlocked([&] { return (self.function.*query)(given); });
      },
      nb::sig(signature(name, result).c_str()), doc("Function." + name));
}

/// Binds `compile(operands..., options)`, with the options as keywords after the named operands.
template <class... Operands, class Scope, class Compile, class... Extra>
void def_compile(Scope& scope, const char* name, Compile compile, const Extra&... extra) {
  scope.def(
      name,
      [compile](const Operands&... operands, const std::optional<Updates>& updates,
                const std::string& device, std::optional<int> threads, const std::string& math,
                bool keep_on_device) {
        return compile(operands..., FunctionOptions{updates.value_or(Updates()), device, threads,
                                                    parse_math(math), keep_on_device});
      },
      extra..., nb::kw_only(), "updates"_a = nb::none(), "device"_a = "cpu",
      "threads"_a = nb::none(), "math"_a = "default", "keep_on_device"_a = false);
}

/// A Python callable as a Builder, which is called and dropped without the GIL.
Builder builder(const nb::callable& build) {
  const std::shared_ptr<nb::callable> held(new nb::callable(build), [](nb::callable* callable) {
    const nb::gil_scoped_acquire lock;
    delete callable;
  });
  return [held](const std::vector<Expr>& inputs) {
    const nb::gil_scoped_acquire lock;
    return load<Exprs>((*held)(inputs)).list;
  };
}

/// Binds a struct whose fields Python reads, and which prints them.
template <class T>
class Record {
 public:
  Record(nb::handle scope, const char* name, const char* docstring)
      : type_(scope, name, docstring) {}

  template <class Field>
  Record& field(const char* name, Field T::* member) {
    type_.def_ro(name, member);
    fields_.emplace_back(name);
    return *this;
  }

  void printable() {
    type_.def("__repr__", [fields = fields_](nb::pointer_and_handle<T> self) {
      nb::list items;
      for (const std::string& name : fields) {
        items.append(nb::str("{}={!r}").format(name, self.h.attr(name.c_str())));
      }
      return nb::str("{}({})").format(self.h.type().attr("__name__"),
                                      nb::str(", ").attr("join")(items));
    });
  }

 private:
  nb::class_<T> type_;
  std::vector<std::string> fields_;
};

void bind_reports(nb::module_& m) {
  Record<Step>(m, "Step", doc("Step"))
      .field("op", &Step::op)
      .field("algorithm", &Step::algorithm)
      .field("detail", &Step::detail)
      .field("device", &Step::device)
      .field("name", &Step::name)
      .field("dtype", &Step::dtype)
      .field("shape", &Step::shape)
      .field("flops", &Step::flops)
      .field("bytes", &Step::bytes)
      .printable();
  Record<Memory>(m, "Memory", doc("Memory"))
      .field("arena", &Memory::arena)
      .field("weights", &Memory::weights)
      .printable();
  nb::class_<Profile> profile(m, "Profile", doc("Profile"));
  Record<Profile::Entry>(profile, "Entry", "A step, its median time and its GFLOP/s.")
      .field("step", &Profile::Entry::step)
      .field("seconds", &Profile::Entry::seconds)
      .field("gflops", &Profile::Entry::gflops)
      .printable();
  profile.def_ro("steps", &Profile::steps)
      .def_ro("seconds", &Profile::seconds)
      .def_ro("memory", &Profile::memory)
      .def("__repr__", [](const Profile& self) { return to_string(self); });
  Record<DeviceInfo>(m, "DeviceInfo", "A device's name, as `device=` takes it, and its hardware.")
      .field("name", &DeviceInfo::name)
      .field("description", &DeviceInfo::description)
      .printable();
  def(m, "devices", &devices);
}

void bind_checks(nb::module_& m) {
  Record<Finding>(m, "Finding", doc("Finding"))
      .field("kind", &Finding::kind)
      .field("name", &Finding::name)
      .field("node", &Finding::node)
      .field("step", &Finding::step)
      .field("index", &Finding::index)
      .field("actual", &Finding::actual)
      .field("expected", &Finding::expected)
      .field("tolerance", &Finding::tolerance)
      .field("message", &Finding::message)
      .printable();
  nb::class_<Verification>(m, "Verification", doc("Verification"))
      .def_ro("ok", &Verification::ok, doc("Verification.ok"))
      .def_ro("fault", &Verification::fault, doc("Verification.fault"))
      .def_ro("non_finite", &Verification::non_finite, doc("Verification.non_finite"))
      .def_ro("steps", &Verification::steps, "How many steps were checked.")
      .def_ro("rewrites", &Verification::rewrites, "How many rewrites were checked.")
      .def_ro("derivatives", &Verification::derivatives, "How many derivatives were checked.")
      .def("__bool__", [](const Verification& self) { return self.ok; })
      .def("__repr__", [](const Verification& self) { return to_string(self); });

  const auto order = "order"_a = CheckGradOptions().order;
  const auto device = "device"_a = "cpu";
  def(
      m, "check_grad",
      [](const nb::callable& f, const Function::Arguments& args, int order,
         const std::string& device) {
        const Builder build = [&](const std::vector<Expr>& inputs) {
          const nb::gil_scoped_acquire lock;
          return load<Exprs>(f(*nb::cast(inputs))).list;
        };
        return unlocked([&] { return check_grad(build, args, {order, device}); });
      },
      "f"_a, "args"_a, nb::kw_only(), order, device);
  def(
      m, "check_grad",
      [](const Exprs& inputs, const Exprs& outputs, const Function::Arguments& args, int order,
         const std::string& device) {
        return unlocked(
            [&] { return check_grad(inputs.list, outputs.list, args, {order, device}); });
      },
      "inputs"_a, "outputs"_a, "args"_a, nb::kw_only(), order, device);
}

void bind_selftest(nb::module_& m) {
  nb::class_<Selftest> report(m, "Selftest", doc("Selftest"));
  Record<Selftest::Case>(report, "Case", doc("Selftest.Case"))
      .field("name", &Selftest::Case::name)
      .field("fault", &Selftest::Case::fault)
      .field("steps", &Selftest::Case::steps)
      .printable();
  report.def_ro("ok", &Selftest::ok, doc("Selftest.ok"))
      .def_ro("device", &Selftest::device, doc("Selftest.device"))
      .def_ro("cases", &Selftest::cases, doc("Selftest.cases"))
      .def("__bool__", [](const Selftest& self) { return self.ok; })
      .def("__repr__", [](const Selftest& self) { return to_string(self); });
  def(
      m, "selftest",
      [](const std::string& device, std::optional<int> threads, const std::string& math,
         const std::string& only) {
        return unlocked([&] { return selftest({device, threads, parse_math(math), only}); });
      },
      "device"_a = "cpu", nb::kw_only(), "threads"_a = nb::none(), "math"_a = "default",
      "only"_a = "");
}

using Metadata = std::map<std::string, std::string>;

std::vector<Expr> apply_model(const Model& self, const nb::args& inputs, bool training,
                              const std::optional<std::vector<std::string>>& outputs,
                              const std::optional<Random>& rng) {
  if (training && !self.has_training_mode()) {
    nb::module_::import_("warnings")
        .attr("warn")(
            "training=True changes nothing: the model has no BatchNormalization or Dropout. "
            "Exporters fold them away by default; docs/onnx.md gives the flags that keep them");
  }
  return self(load_each<Expr>(inputs),
              {outputs.value_or(std::vector<std::string>()), training, rng});
}

void bind_model(nb::module_& m) {
  nb::class_<Model> model(m, "Model", doc("Model"));
  Record<Model::Value>(model, "Value", doc("Model.Value"))
      .field("name", &Model::Value::name)
      .field("dtype", &Model::Value::dtype)
      .field("shape", &Model::Value::shape)
      .printable();
  Record<Model::Head>(model, "Head", doc("Model.Head"))
      .field("classes", &Model::Head::classes)
      .field("logits", &Model::Head::logits)
      .field("parameters", &Model::Head::parameters)
      .printable();
  model.def_prop_ro("inputs", &Model::inputs, doc("Model.inputs"))
      .def_prop_ro("outputs", &Model::outputs, "The outputs.")
      .def_prop_ro("parameters", &Model::parameters, doc("Model.parameters"))
      .def_prop_ro("statistics", &Model::statistics, doc("Model.statistics"))
      .def_prop_ro("metadata", &Model::metadata, doc("Model.metadata"))
      .def_prop_ro("has_training_mode", &Model::has_training_mode, doc("Model.has_training_mode"))
      .def_prop_ro("takes_any_batch", &Model::takes_any_batch, doc("Model.takes_any_batch"))
      .def("with_free_batch", &Model::with_free_batch, doc("Model.with_free_batch"))
      .def(
          "graph",
          [](const Model& self, const nb::args& arguments) {
            const Function::Arguments given = load_each<Tensor>(arguments);
            return unlocked([&] { return self.graph(given); });
          },
          nb::sig(
              "def graph(self, *arguments: faltung.typing.ArrayLike) -> list[faltung._core.Expr]"),
          doc("Model.graph"))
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
      .def("__call__", &apply_model, "inputs"_a, "training"_a = false, "outputs"_a = nb::none(),
           "rng"_a = nb::none(),
           nb::sig("def __call__(self, *inputs: faltung.typing.ExprLike, training: bool = False, "
                   "outputs: collections.abc.Iterable[str] | None = None, "
                   "rng: faltung._core.Random | None = None) -> list[faltung._core.Expr]"),
           doc("Model.operator()"));
  def_compile<Model>(
      model, "compile",
      [](const Model& self, const FunctionOptions& options) {
        return FunctionObject{unlocked([&] { return self.compile(options); }), false,
                              options.keep_on_device};
      },
      doc("Model.compile"));
  def(
      m, "save",
      [](const std::filesystem::path& path, const Exprs& inputs, const Exprs& outputs,
         const std::optional<Metadata>& metadata, bool external_data) {
        const SaveOptions options{metadata.value_or(Metadata()), external_data};
        unlocked([&] { save(path, inputs.list, outputs.list, options); });
      },
      "path"_a, "inputs"_a, "outputs"_a, nb::kw_only(), "metadata"_a = nb::none(),
      "external_data"_a = false);
  def(m, "load", &faltung::load, "path"_a, nb::call_guard<nb::gil_scoped_release>());
  def(
      m, "load_bytes",
      [](const nb::bytes& data) {
        const std::string_view bytes(data.c_str(), data.size());
        return unlocked([&] { return load_bytes(bytes); });
      },
      "data"_a);
}

/// One function or several.
std::vector<Function> load_functions(nb::handle value) {
  if (!is_collection(value)) return {load<FunctionObject>(value).function};
  std::vector<Function> functions;
  for (const nb::handle each : value) functions.push_back(load<FunctionObject>(each).function);
  return functions;
}

void bind_checkpoints(nb::module_& m) {
  using Metadata = std::map<std::string, std::string>;
  const std::string arguments =
      "(path: str | os.PathLike[str], function: Function | collections.abc.Iterable[Function]";
  def(
      m, "save_checkpoint",
      [](const std::filesystem::path& path, nb::handle function, const nb::object& metadata) {
        Metadata given;
        if (!metadata.is_none() && !nb::try_cast(metadata, given)) {
          throw nb::type_error("expected metadata whose keys and values are all str");
        }
        const std::vector<Function> functions = load_functions(function);
        unlocked([&] { save_checkpoint(path, functions, given); });
      },
      "path"_a, "function"_a, "metadata"_a = nb::none(),
      nb::sig(("def save_checkpoint" + arguments +
               ", metadata: collections.abc.Mapping[str, str] | None = None) -> None")
                  .c_str()));
  def(
      m, "load_checkpoint",
      [](const std::filesystem::path& path, nb::handle function) {
        const std::vector<Function> functions = load_functions(function);
        return unlocked([&] { return load_checkpoint(path, functions); });
      },
      "path"_a, "function"_a,
      nb::sig(("def load_checkpoint" + arguments + ") -> dict[str, str]").c_str()));
}

}  // namespace

void bind_function(nb::module_& m) {
  bind_reports(m);
  bind_checks(m);
  bind_selftest(m);

  nb::class_<FunctionObject> type(m, "Function", doc("Function"));
  type.def("__call__", &call, nb::sig(signature("__call__", "typing.Any").c_str()),
           doc("Function.operator()"))
      .def_prop_ro(
          "inputs", [](const FunctionObject& self) { return self.function.inputs(); },
          "The inputs, in the order of the arguments.")
      .def_prop_ro(
          "threads", [](const FunctionObject& self) { return self.function.threads(); },
          doc("Function.threads"))
      .def_prop_ro(
          "state",
          [](const FunctionObject& self) {
            return unlocked([&] { return self.function.state(); });
          },
          doc("Function.state"))
      .def(
          "profile",
          [](const FunctionObject& self, const nb::args& args, int runs, const nb::kwargs& kwargs) {
            const Function::Arguments given = arguments(self, args, kwargs);
            return unlocked([&] { return self.function.profile(given, {runs}); });
          },
          "args"_a, "runs"_a = 10, "kwargs"_a,
          nb::sig(signature("profile", "faltung._core.Profile", "runs: int = 10, ").c_str()),
          doc("Function.profile"))
      .def(
          "verify",
          [](const FunctionObject& self, const nb::args& args, bool grad,
             const nb::kwargs& kwargs) {
            const Function::Arguments given = arguments(self, args, kwargs);
            return unlocked([&] { return self.function.verify(given, {.grad = grad}); });
          },
          "args"_a, "grad"_a = false, "kwargs"_a,
          nb::sig(
              signature("verify", "faltung._core.Verification", "grad: bool = False, ").c_str()),
          doc("Function.verify"));
  def_query(type, "steps", "list[faltung._core.Step]", &Function::steps);
  def_query(type, "rewrites", "dict[str, int]", &Function::rewrites);
  def_query(type, "memory", "faltung._core.Memory", &Function::memory);
  def_query(type, "explain", "str", &Function::explain);

  def_compile<Exprs, Exprs>(
      m, "function",
      [](const Exprs& inputs, const Exprs& outputs, const FunctionOptions& options) {
        return FunctionObject{function(inputs.list, outputs.list, options), outputs.single,
                              options.keep_on_device};
      },
      "inputs"_a, "outputs"_a, doc("function"));
  def_compile<Exprs, nb::callable>(
      m, "function_per_shape",
      [](const Exprs& inputs, const nb::callable& build, const FunctionOptions& options) {
        return FunctionObject{function_per_shape(inputs.list, builder(build), options), false,
                              options.keep_on_device};
      },
      "inputs"_a, "build"_a, doc("function_per_shape"));
  bind_checkpoints(m);

  bind_model(m);
}

}  // namespace faltung::python
