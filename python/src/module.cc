// The extension module: its errors and files.
#include "bind.h"
#include "unlocked.h"

namespace faltung::python {

namespace {

template <class E>
nb::object bind_error(nb::module_& m, const char* name, nb::handle bases) {
  nb::object type = nb::exception<E>(m, name, bases);
  // Outranks nanobind's translator, which loses a message that quotes bytes other than UTF-8.
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* python_type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const E& error) {
          PyErr_Format(static_cast<PyObject*>(python_type), "%s", error.what());
        }
      },
      type.ptr());
  type.attr("__doc__") = doc(name);
  return type;
}

void bind_errors(nb::module_& m) {
  const nb::object error = bind_error<Error>(m, "Error", PyExc_Exception);
  bind_error<ShapeError>(m, "ShapeError", nb::make_tuple(error, nb::handle(PyExc_ValueError)));
  bind_error<ModelError>(m, "ModelError", error);
  bind_error<DeviceError>(m, "DeviceError", error);
}

void warn_in_python(const std::string& message) {
  const nb::gil_scoped_acquire lock;
  if (PyErr_WarnFormat(PyExc_RuntimeWarning, 1, "%s", message.c_str()) != 0)
    throw nb::python_error();
}

/// The module `faltung.name`, which the package then takes from `m` with everything else.
nb::module_ package_module(nb::module_& m, const std::string& name, const char* docstring) {
  auto module = nb::borrow<nb::module_>(PyImport_AddModule(("faltung." + name).c_str()));
  if (!module.is_valid()) throw nb::python_error();
  module.doc() = docstring;
  m.attr(name.c_str()) = module;
  return module;
}

}  // namespace
}  // namespace faltung::python

NB_MODULE(_core, m) {
  namespace python = faltung::python;
  // Objects that a traceback or a daemon thread keeps until exit are no news to the user.
  nanobind::set_leak_warnings(false);
  python::find_main_thread();
  python::bind_errors(m);
  faltung::set_warning_handler(python::warn_in_python);
  python::bind_size(m);
  python::bind_tensor(m);
  python::bind_expr(m);
  python::bind_elementwise(m);
  python::bind_array(m);
  python::bind_random(m);
  python::bind_network(m);
  python::bind_losses(m);
  python::bind_grad(m);
  python::bind_group(m);
  python::bind_reports(m);
  python::bind_verify(m);
  python::bind_selftest(m);
  python::bind_function(m);
  python::bind_checkpoint(m);
  python::bind_model(m);
  python::bind_io(m);
  python::bind_nn(python::package_module(m, "nn", "Layers that own their parameters."));
  python::bind_optim(python::package_module(m, "optim", "Optimisers, with PyTorch's conventions."));
  python::bind_copying(m);
  python::def(m, "version", &faltung::version);
}
