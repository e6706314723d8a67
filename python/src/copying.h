// What pickle and copy.deepcopy need. faltung/_copying.py does the rest.
#pragma once

#include "bind.h"

namespace faltung::python {

/// faltung._copying, which is imported when it is first needed.
nb::module_ copying();

/// Gives the class the `__reduce__` that this function of that module is.
void def_reduce(nb::handle type, const char* reducer);

/// Has that module remember the arguments of each call of a constructor.
struct RememberArguments {
  static void precall(PyObject** /*args*/, std::size_t /*count*/,
                      nb::detail::cleanup_list* /*cleanup*/) {}
  static void postcall(PyObject** args, std::size_t count, nb::handle result);
};

/// Binds a constructor, which a copy calls again with the same keywords.
template <class Class, class Init, class... Extra>
Class def_init(Class type, const Init& init, const Extra&... extra) {
  nb::list keywords;
  [[maybe_unused]] const auto add = [&]([[maybe_unused]] const auto& each) {
    if constexpr (requires { each.name_; }) keywords.append(each.name_);
  };
  (add(extra), ...);
  type.attr("_keywords") = nb::tuple(keywords);
  return type.def("__init__", init, extra..., nb::call_policy<RememberArguments>());
}

}  // namespace faltung::python
