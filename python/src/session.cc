// Compiled models that take or give sequences and optionals, as lists and None.
#include "function.h"
#include "unlocked.h"

namespace faltung::python {
namespace {

struct SessionObject {
  Model model;
  Session session;
  bool keep_on_device;

  std::vector<Session::Datum> inputs(const nb::args& args, const nb::kwargs& kwargs) const {
    if (passes_a_dict(args, kwargs))
      return inputs(nb::borrow<nb::args>(nb::tuple()), nb::borrow<nb::kwargs>(args[0]));
    const std::vector<Model::Value>& declared = model.inputs();
    std::vector<nb::handle> given(args.begin(), args.end());
    given.resize(std::max(given.size(), declared.size()));
    for (const auto& [key, value] : kwargs) {
      const auto name = load<std::string>(key);
      const auto found = std::ranges::find(declared, name, &Model::Value::name);
      if (found == declared.end()) throw Error("there is no input \"" + name + "\"");
      if (std::exchange(given[found - declared.begin()], value))
        throw Error("input \"" + name + "\" is given twice");
    }
    std::vector<Session::Datum> data(given.size());
    for (std::size_t i = 0; i < declared.size(); ++i) {
      if (!given[i] || given[i].is_none()) continue;
      const bool is_sequence = model.type_of(declared[i].name).find("seq") != std::string::npos;
      if (is_sequence && !is_array(given[i])) {
        data[i] = load<Function::Arguments>(given[i]);
      } else {
        data[i] = load_in_own_type(given[i]);
      }
    }
    return data;
  }

  nb::object wrap(const Tensor& result) const {
    return keep_on_device ? nb::cast(TensorObject{result}) : nb::cast(result);
  }

  nb::list call(const nb::args& args, const nb::kwargs& kwargs) const {
    const std::vector<Session::Datum> given = inputs(args, kwargs);
    nb::list results;
    for (const Session::Datum& output : unlocked([&] { return session(given); })) {
      if (const auto* sequence = std::get_if<std::vector<Tensor>>(&output)) {
        nb::list elements;
        for (const Tensor& each : *sequence) elements.append(wrap(each));
        results.append(elements);
      } else {
        const auto* tensor = std::get_if<Tensor>(&output);
        results.append(tensor != nullptr ? wrap(*tensor) : nb::none());
      }
    }
    return results;
  }
};

}  // namespace

nb::object session_object(const Model& model, const FunctionOptions& options) {
  return nb::cast(SessionObject{model, Session(model, options), options.keep_on_device});
}

void bind_session(nb::module_& m) {
  nb::class_<SessionObject>(m, "Session", doc("Session"))
      .def(
          "__call__", &SessionObject::call,
          nb::sig(
              "def __call__(self, /, *args: typing.Any, **kwargs: typing.Any) -> list[typing.Any]"),
          doc("Session.operator()"))
      .def(
          "prepare",
          [](const SessionObject& self, const nb::args& args, const nb::kwargs& kwargs) {
            const Session::Call call = self.session.prepare(self.inputs(args, kwargs));
            nb::list arguments;
            for (const Tensor& each : call.arguments) arguments.append(nb::cast(each));
            return nb::make_tuple(FunctionObject{call.function, false, self.keep_on_device},
                                  arguments);
          },
          nb::sig("def prepare(self, /, *args: typing.Any, **kwargs: typing.Any) -> "
                  "tuple[faltung._core.Function, list[typing.Any]]"),
          doc("Session.prepare"));
}

}  // namespace faltung::python
