// Compiled functions.
#include "function.h"

#include <map>
#include <memory>

#include "unlocked.h"

namespace faltung::python {

namespace {

Function::Arguments arguments(const FunctionObject& self, const nb::args& args,
                              const nb::kwargs& kwargs) {
  if (passes_a_dict(args, kwargs))
    return arguments(self, nb::borrow<nb::args>(nb::tuple()), nb::borrow<nb::kwargs>(args[0]));
  Function::Arguments positional;
  positional.reserve(args.size());
  for (const nb::handle value : args) positional.push_back(load_in_own_type(value));
  if (kwargs.empty()) return positional;
  std::map<std::string, Tensor> named;
  for (const auto& [name, value] : kwargs) named[load<std::string>(name)] = load_in_own_type(value);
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
  return "def " + name + "(self, /, *args: faltung.typing.ArrayLike | dict[str, typing.Any], " +
         keywords + "**kwargs: faltung.typing.ArrayLike) -> " + result;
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

}  // namespace

void bind_function(nb::module_& m) {
  nb::class_<FunctionObject> type(m, "Function", doc("Function"));
  type.def("__call__", &call, nb::sig(signature("__call__", "typing.Any").c_str()),
           doc("Function.operator()"))
      .def_prop_ro(
          "inputs", [](const FunctionObject& self) { return self.function.inputs(); },
          doc("Function.inputs"))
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
        return FunctionObject{
            unlocked([&] { return function(inputs.list, outputs.list, options); }), outputs.single,
            options.keep_on_device};
      },
      "inputs"_a, "outputs"_a, doc("function"));
  def_compile<Exprs, nb::callable>(
      m, "function_per_shape",
      [](const Exprs& inputs, const nb::callable& build, const FunctionOptions& options) {
        const Builder held = builder(build);
        return FunctionObject{
            unlocked([&] { return function_per_shape(inputs.list, held, options); }), false,
            options.keep_on_device};
      },
      "inputs"_a, "build"_a, doc("function_per_shape"));
}

}  // namespace faltung::python
