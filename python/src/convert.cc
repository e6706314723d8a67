#include "convert.h"

namespace faltung::python {

nb::module_ numpy() { return nb::module_::import_("numpy"); }

void refuse(nb::handle value, const std::string& expected) {
  std::string given = value.is_none() ? "None" : nb::inst_name(value).c_str();
  if (value.is_type()) given = std::string("the class ") + nb::type_name(value).c_str() + " itself";
  throw nb::type_error(("expected " + expected + ", but got " + given).c_str());
}

bool is_integer(nb::handle value) {
  // Arrays have __index__ too, whatever they hold.
  return nb::isinstance<nb::int_>(value) ||
         (PyIndex_Check(value.ptr()) != 0 && !nb::hasattr(value, "__len__"));
}

bool is_collection(nb::handle value) {
  return !nb::isinstance<nb::str>(value) && nb::hasattr(value, "__iter__");
}

bool Convert<Size>::accepts(nb::handle value) {
  return is_integer(value) || nb::isinstance<nb::str>(value) || nb::isinstance<SizeObject>(value);
}

Size Convert<Size>::load(nb::handle value) {
  if (nb::isinstance<SizeObject>(value)) return nb::cast<const SizeObject&>(value).size;
  if (nb::isinstance<nb::str>(value)) return python::load<std::string>(value);
  if (!is_integer(value)) refuse(value, "a size (an int, a name or a Size)");
  const std::int64_t number = PyLong_AsLongLong(value.ptr());
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return number;
}

nb::object Convert<Size>::dump(const Size& size) {
  return size.known() ? nb::cast(size.value()) : nb::cast(SizeObject{size});
}

DType Convert<DType>::load(nb::handle value) {
  if (value.is_none()) refuse(value, "an element type");  // NumPy would take it for float64
  if (nb::isinstance<nb::str>(value)) return parse_dtype(python::load<std::string>(value));
  return load(numpy().attr("dtype")(value).attr("name"));
}

nb::object Convert<DType>::dump(DType dtype) {
  // Importing it teaches NumPy the name.
  if (dtype == DType::bfloat16) nb::module_::import_("ml_dtypes");
  return numpy().attr("dtype")(to_string(dtype));
}

bool Convert<Operand>::accepts(nb::handle value) {
  return nb::isinstance<ExprObject>(value) || nb::isinstance<SizeObject>(value) ||
         nb::isinstance<nb::int_>(value) || nb::isinstance<nb::float_>(value) ||
         nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value) || is_array(value);
}

Operand Convert<Operand>::load(nb::handle value) {
  if (nb::isinstance<ExprObject>(value)) return python::load<Expr>(value);
  if (nb::isinstance<nb::bool_>(value)) return python::load<bool>(value);
  if (nb::isinstance<nb::float_>(value)) return python::load<double>(value);
  if (nb::isinstance<nb::int_>(value) || nb::isinstance<SizeObject>(value)) {
    return python::load<Size>(value);
  }
  return load_in_own_type(value);
}

Expr Convert<Expr>::load(nb::handle value) {
  if (nb::isinstance<ExprObject>(value)) {
    const auto& object = nb::cast<const ExprObject&>(value);
    if (object.error) std::rethrow_exception(object.error);
    return object.expr;
  }
  if (nb::isinstance<SizeObject>(value)) return full({}, python::load<Size>(value));
  if (!Convert<Operand>::accepts(value)) refuse(value, "an expression, an array or a number");
  return constant(load_data(value));
}

nb::object Convert<Expr>::dump(const Expr& x) {
  return is_parameter(x) ? nb::cast(ParameterObject{{x}}) : nb::cast(ExprObject{x});
}

Exprs Convert<Exprs>::load(nb::handle value) {
  if (nb::isinstance<ExprObject>(value) || is_array(value) || !is_collection(value)) {
    return {.list = {python::load<Expr>(value)}, .single = true};
  }
  return {.list = load_each<Expr>(value), .single = false};
}

std::pair<Size, Size> load_sides(nb::handle value) {
  const auto sides = load<Shape>(value);
  if (sides.size() == 1 || sides.size() == 2) return {sides.front(), sides.back()};
  throw ShapeError("the padding " + to_string(sides) +
                   " of one axis is not a (before, after) pair");
}

}  // namespace faltung::python
