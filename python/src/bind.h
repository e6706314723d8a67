// Binding under the docstrings that the public headers' comments give.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "convert.h"

namespace faltung::python {

using nb::literals::operator""_a;  // NOLINT(misc-unused-using-decls)

/// The comment on "conv" or "Expr.astype"; empty if there is none.
const char* doc(std::string_view name);

/// Binds a function of the module.
template <class F, class... Extra>
void def(nb::module_& m, const char* name, F&& f, const Extra&... extra) {
  m.def(name, std::forward<F>(f), extra..., doc(name));
}

void bind_size(nb::module_& m);
void bind_tensor(nb::module_& m);
void bind_expr(nb::module_& m);
void bind_elementwise(nb::module_& m);
void bind_array(nb::module_& m);
void bind_random(nb::module_& m);
void bind_network(nb::module_& m);
void bind_losses(nb::module_& m);
void bind_io(nb::module_& m);
void bind_grad(nb::module_& m);
void bind_group(nb::module_& m);
void bind_reports(nb::module_& m);
void bind_verify(nb::module_& m);
void bind_selftest(nb::module_& m);
void bind_function(nb::module_& m);
void bind_checkpoint(nb::module_& m);
void bind_model(nb::module_& m);
void bind_quantize(nb::module_& m, nb::class_<Model>& model);
void bind_nn(nb::module_ m);
void bind_optim(nb::module_ m);
void bind_copying(nb::module_& m);

}  // namespace faltung::python
