// Derivatives. One expression gives one, and a list gives a list.
#include "bind.h"

namespace faltung::python {

namespace {

std::vector<Expr> listed(const Single& x) { return {x}; }
std::vector<Expr> listed(const std::vector<Expr>& list) { return list; }
Expr like(const Single& /*given*/, const std::vector<Expr>& results) { return results[0]; }
std::vector<Expr> like(const std::vector<Expr>& /*given*/, std::vector<Expr> results) {
  return results;
}

/// `Form` is that of the argument for whose every entry there is a result.
template <class Form>
void bind_derivatives(nb::module_& m) {
  def(
      m, "grad",
      [](const Expr& scalar, const Form& wrt) { return like(wrt, grad(scalar, listed(wrt))); },
      "scalar"_a, "wrt"_a);
  def(
      m, "vjp",
      [](const Exprs& outputs, const Form& wrt, const Exprs& cotangents) {
        return like(wrt, vjp(outputs.list, listed(wrt), cotangents.list));
      },
      "outputs"_a, "wrt"_a, "cotangents"_a);
  def(
      m, "jvp",
      [](const Form& outputs, const Exprs& wrt, const Exprs& tangents) {
        return like(outputs, jvp(listed(outputs), wrt.list, tangents.list));
      },
      "outputs"_a, "wrt"_a, "tangents"_a);
}

}  // namespace

void bind_grad(nb::module_& m) {
  bind_derivatives<Single>(m);
  bind_derivatives<std::vector<Expr>>(m);
  def(m, "stop_gradient", &stop_gradient, "x"_a);
}

}  // namespace faltung::python
