// The elementwise functions.
#include "bind.h"

namespace faltung::python {

void bind_elementwise(nb::module_& m) {
  using Unary = Expr (*)(const Operand&);
  using Binary = Expr (*)(const Operand&, const Operand&);
  const auto unary = [&](const char* name, Unary f) { def(m, name, f, "x"_a); };
  const auto binary = [&](const char* name, Binary f) { def(m, name, f, "a"_a, "b"_a); };
  // A call for each function of x, or of a and b, in faltung/elementwise.h.
#include "elementwise.inc"
  def(
      m, "clip",
      [](const Expr& x, const std::optional<Operand>& low, const std::optional<Operand>& high) {
        if (low && high) return clip(x, *low, *high);
        const Expr raised = low ? maximum(x, *low) : x;
        return high ? minimum(raised, *high) : raised;
      },
      "x"_a, "min"_a = nb::none(), "max"_a = nb::none());
  def(m, "leaky_relu", &leaky_relu, "x"_a, "negative_slope"_a = 0.01);
  def(m, "where", &where, "condition"_a, "a"_a, "b"_a);
}

}  // namespace faltung::python
