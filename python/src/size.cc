// Size, and its arithmetic.
#include "bind.h"

namespace faltung::python {
namespace {

using SizeRule = Size (*)(const Size&, const Size&);
using ExprRule = Expr (*)(const Operand&, const Operand&);

Size size_remainder(const Size& a, const Size& b) { return a - b * floor_divide(a, b); }

/// Binds an operator both ways. With an integer it gives a size, if there is a rule for that; with
/// a float or an array, an expression.
void bind_operator(nb::class_<SizeObject>& type, const std::string& name, SizeRule sizes,
                   ExprRule exprs) {
  for (const bool reflected : {false, true}) {
    const std::string method = (reflected ? "__r" : "__") + name + "__";
    const auto define = [&]<class Result, class T>(Result (*rule)(const T&, const T&)) {
      const auto apply = [=](const SizeObject& self, const T& other) {
        return reflected ? rule(other, self.size) : rule(self.size, other);
      };
      if (rule != nullptr) type.def(method.c_str(), apply, nb::is_operator());
    };
    define(sizes);
    define(exprs);
  }
}

}  // namespace

void bind_size(nb::module_& m) {
  nb::class_<SizeObject> type(m, "Size", doc("Size"));
  type.def(nb::init<Size>(), "value"_a)
      .def_static("unknown", &Size::unknown, doc("Size.unknown"))
      .def_prop_ro(
          "name", [](const SizeObject& self) { return self.size.name(); }, doc("Size.name"))
      .def(
          "substitute",
          [](const SizeObject& self, const Bindings& values) {
            return self.size.substitute(values);
          },
          "values"_a, doc("Size.substitute"))
      .def("__int__", [](const SizeObject& self) { return self.size.value(); })
      .def("__bool__", [](const SizeObject& self) { return self.size.value() != 0; })
      .def("__neg__", [](const SizeObject& self) { return -self.size; })
      .def(
          "__eq__", [](const SizeObject& self, const Size& other) { return self.size == other; },
          nb::is_operator())
      // A Size equals its integer or its name, so it must hash as they do.
      .def("__hash__",
           [](const SizeObject& self) {
             return nb::hash(self.size.known() ? nb::cast(self.size.value())
                                               : nb::cast(to_string(self.size)));
           })
      .def("__repr__", [](const SizeObject& self) { return to_string(self.size); });
  type.attr("__array_ufunc__") = nb::none();

  bind_operator(type, "add", operator+, add);
  bind_operator(type, "sub", operator-, subtract);
  bind_operator(type, "mul", operator*, multiply);
  bind_operator(type, "floordiv", floor_divide, floor_divide);
  bind_operator(type, "mod", size_remainder, remainder);
  bind_operator(type, "truediv", nullptr, divide);
  bind_operator(type, "pow", nullptr, power);

  // These come before the elementwise functions of the same names, which take all other operands.
  const auto on_sizes = [&](const char* name, SizeRule rule) {
    m.def(name, [=](const SizeObject& a, const Size& b) { return rule(a.size, b); }, "a"_a, "b"_a);
    m.def(name, [=](const Size& a, const SizeObject& b) { return rule(a, b.size); }, "a"_a, "b"_a);
  };
  on_sizes("floor_divide", floor_divide);
  on_sizes("minimum", minimum);
  on_sizes("maximum", maximum);
}

}  // namespace faltung::python
