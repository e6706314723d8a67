// Derivatives. One expression gives one, and a list gives a list.
#include "bind.h"

namespace faltung::python {

namespace {

/// Plain numbers keep their precision here, since each takes the type of its value later.
std::vector<Expr> directions(nb::handle given) {
  const auto one = [](nb::handle value) {
    const bool symbolic = nb::isinstance<ExprObject>(value) || nb::isinstance<SizeObject>(value);
    return symbolic ? load<Expr>(value) : constant(load<Tensor>(value));
  };
  if (nb::isinstance<ExprObject>(given) || is_array(given) || !is_collection(given))
    return {one(given)};
  std::vector<Expr> result;
  for (const nb::handle value : given) result.push_back(one(value));
  return result;
}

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
      [](const Exprs& outputs, const Form& wrt, nb::handle cotangents) {
        return like(wrt, vjp(outputs.list, listed(wrt), directions(cotangents)));
      },
      "outputs"_a, "wrt"_a, "cotangents"_a);
  def(
      m, "jvp",
      [](const Form& outputs, const Exprs& wrt, nb::handle tangents) {
        return like(outputs, jvp(listed(outputs), wrt.list, directions(tangents)));
      },
      "outputs"_a, "wrt"_a, "tangents"_a);
}

}  // namespace

void bind_grad(nb::module_& m) {
  bind_derivatives<Single>(m);
  bind_derivatives<std::vector<Expr>>(m);
  def(
      m, "has_grad", [](const Expr& y, const Exprs& wrt) { return has_grad(y, wrt.list); }, "y"_a,
      "wrt"_a);
  def(m, "stop_gradient", &stop_gradient, "x"_a);
}

}  // namespace faltung::python
