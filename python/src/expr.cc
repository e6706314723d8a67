// Expr with its operators, the leaves of a graph, and graphs as text.
#include <cstdint>
#include <memory>

#include "adaptive.h"
#include "bind.h"
#include "graph/element_types.h"

namespace faltung::python {

template <>
struct Convert<Index> {
  static constexpr auto Name = const_name("int | faltung._core.Size | slice | None");
  static Index load(nb::handle value) {
    if (value.is_none()) return NewAxis{};
    if (value.is(nb::ellipsis())) return Ellipsis{};
    if (nb::isinstance<nb::slice>(value)) {
      return Range{
          .start = python::load<std::optional<Size>>(value.attr("start")),
          .stop = python::load<std::optional<Size>>(value.attr("stop")),
          .step = python::load<std::optional<std::int64_t>>(value.attr("step")).value_or(1)};
    }
    if (nb::isinstance<SizeObject>(value) ||
        (is_integer(value) && !nb::isinstance<nb::bool_>(value))) {
      return python::load<Size>(value);
    }
    refuse(value, "an int, a Size, a slice, None or ... as an index (ft.take takes arrays)");
  }
};

namespace {

using Binary = Expr (*)(const Operand&, const Operand&);

/// The operand of `&`, `|`, `^` or `~`. On integers NumPy's work bit by bit, which ours do not.
Expr boolean(const Expr& x) {
  if (x.dtype() == DType::boolean) return x;
  throw Error("&, |, ^ and ~ take bool, but got " + to_string(x) +
              "; logical_and and the like take any type");
}

/// `==` or `!=`. Between two expressions, its truth says whether they are the same one.
ExprObject compare(const Expr& a, const Operand& b, bool want_equal) {
  const Binary rule = want_equal ? equal : not_equal;
  const Expr* other = std::get_if<Expr>(&b.value());
  if (other == nullptr) return {rule(a, b)};
  ExprObject result{.expr = {}, .truth = a.is(*other) == want_equal};
  try {
    result.expr = rule(a, b);
  } catch (const Error&) {
    result.error = std::current_exception();  // `w in [a, b]` must work for any shapes
  }
  return result;
}

/// The arguments of `reshape(2, 3)` or of `reshape((2, 3))`.
template <class Items>
Items spread(const nb::args& args) {
  return load<Items>(args.size() == 1 ? nb::handle(args[0]) : nb::handle(args));
}

std::int64_t length(const Expr& x) { return x.shape(0).value(); }

void bind_operators(nb::class_<ExprObject>& type) {
  const auto one_way = [&](const std::string& name, Binary rule) {
    type.def(("__" + name + "__").c_str(),
             [=](const Expr& a, const Operand& b) { return rule(a, b); }, nb::is_operator());
  };
  const auto both_ways = [&]<class T>(const std::string& name, Expr (*rule)(const T&, const T&)) {
    type.def(("__" + name + "__").c_str(), [=](const Expr& a, const T& b) { return rule(a, b); },
             nb::is_operator());
    type.def(("__r" + name + "__").c_str(), [=](const Expr& b, const T& a) { return rule(a, b); },
             nb::is_operator());
  };
  both_ways("add", add);
  both_ways("sub", subtract);
  both_ways("mul", multiply);
  both_ways("truediv", divide);
  both_ways("floordiv", Binary{floor_divide});
  both_ways("mod", Binary{remainder});
  both_ways("pow", power);
  both_ways(
      "and", +[](const Expr& a, const Expr& b) { return logical_and(boolean(a), boolean(b)); });
  both_ways("or", +[](const Expr& a, const Expr& b) { return logical_or(boolean(a), boolean(b)); });
  both_ways(
      "xor", +[](const Expr& a, const Expr& b) { return logical_xor(boolean(a), boolean(b)); });
  one_way("lt", less);
  one_way("le", less_equal);
  one_way("gt", greater);
  one_way("ge", greater_equal);
  type.def(
          "__eq__", [](const Expr& a, const Operand& b) { return compare(a, b, true); },
          nb::is_operator())
      .def(
          "__ne__", [](const Expr& a, const Operand& b) { return compare(a, b, false); },
          nb::is_operator())
      .def("__matmul__", [](const Expr& a, nb::handle b) { return matmul(a, beside(a, b)); })
      .def("__rmatmul__", [](const Expr& b, nb::handle a) { return matmul(beside(b, a), b); })
      .def("__neg__", [](const Expr& x) { return negative(x); })
      .def("__pos__", [](const Expr& x) { return x; })
      .def("__abs__", [](const Expr& x) { return abs(x); })
      .def("__invert__", [](const Expr& x) { return logical_not(boolean(x)); })
      .def("__hash__", [](const Expr& x) { return std::hash<const Node*>()(&x.node()); })
      .def("__bool__", [](const ExprObject& self) {
        if (self.truth) return *self.truth;
        throw nb::type_error(
            "an expression has no truth value before it is computed; choose with ft.where, and "
            "combine conditions with & and |");
      });
  // Makes `array + expr` come to __radd__, and not become an array of expressions.
  type.attr("__array_ufunc__") = nb::none();
}

void bind_members(nb::class_<ExprObject>& type) {
  type.def_prop_ro(
          "shape", [](const Expr& x) { return x.shape(); }, "The sizes of the axes.")
      .def_prop_ro(
          "ndim", [](const Expr& x) { return x.ndim(); }, doc("Expr.ndim"))
      .def_prop_ro(
          "size", [](const Expr& x) { return element_count(x.shape()); }, doc("element_count"))
      .def_prop_ro(
          "dtype", [](const Expr& x) { return x.dtype(); }, doc("Expr.dtype"))
      .def_prop_ro(
          "name", [](const Expr& x) { return x.name(); }, doc("Expr.name"))
      .def_prop_ro(
          "T", [](const Expr& x) { return x.transpose(); }, "The axes reversed.")
      .def(
          "astype", [](const Expr& x, DType dtype) { return x.astype(dtype); }, "dtype"_a,
          doc("Expr.astype"))
      .def(
          "reshape",
          [](const Expr& x, const nb::args& shape) { return x.reshape(spread<Shape>(shape)); },
          nb::sig("def reshape(self, *shape: faltung.typing.ShapeLike) -> faltung._core.Expr"),
          doc("Expr.reshape"))
      .def(
          "transpose",
          [](const Expr& x, const nb::args& axes) { return x.transpose(spread<Axes>(axes)); },
          nb::sig("def transpose(self, *axes: int | collections.abc.Sequence[int]) -> "
                  "faltung._core.Expr"),
          doc("Expr.transpose"))
      .def(
          "__getitem__",
          [](const Expr& x, nb::handle index) {
            return x[nb::isinstance<nb::tuple>(index) ? load_each<Index>(index)
                                                      : std::vector{load<Index>(index)}];
          },
          "index"_a.none(), "NumPy's basic indexing.")
      .def("__len__", &length)
      .def("__iter__",
           [](const Expr& x) {
             std::vector<Expr> rows;
             for (std::int64_t i = 0; i < length(x); ++i) rows.push_back(x[{Size(i)}]);
             return nb::typed<nb::iterator, Expr>(nb::iter(nb::cast(rows)));
           })
      .def(
          "__array__",
          [](const Expr& /*x*/, nb::handle /*dtype*/, nb::handle /*copy*/) {
            throw nb::type_error("an expression holds no data; ft.function computes it");
          },
          "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__repr__", [](const Expr& x) {
        return (is_parameter(x) ? "<Parameter " : "<Expr ") +
               (x.name().empty() ? "" : x.name() + ": ") + to_string(x) + ">";
      });
}

void bind_leaves(nb::module_& m) {
  nb::class_<ParameterObject, ExprObject>(m, "Parameter", doc("Parameter"))
      .def_prop_rw(
          "value", [](const Parameter& x) { return x.value(); },
          [](const Parameter& x, const Argument& value) { x.assign(value); },
          nb::for_getter(doc("Parameter.value")), nb::for_setter(doc("Parameter.assign")));

  m.def(
      "input",
      [](const std::string& name, const std::vector<std::optional<Size>>& sizes, DType dtype) {
        Shape shape;
        for (const auto& size : sizes) shape.push_back(size ? *size : Size::unknown());
        return input(name, shape, dtype);
      },
      "name"_a, "shape"_a, "dtype"_a = "float32",
      nb::sig("def input(name: str, shape: collections.abc.Iterable[faltung.typing.SizeLike | "
              "None], dtype: faltung.typing.DTypeLike = 'float32') -> faltung._core.Expr"),
      "An argument of a function. A size is an int, a name, or None for one distinct from all.");
  def(
      m, "constant",
      [](nb::handle value, std::optional<DType> dtype) {
        return constant(load_data(value, dtype));
      },
      "value"_a, "dtype"_a = nb::none());
  def(
      m, "parameter",
      [](nb::handle value, const std::string& name, std::optional<DType> dtype) {
        const ElementType* named = find_type(&ElementType::name, name);
        if (!dtype && named != nullptr && named->is_float())
          throw nb::type_error(
              "parameter: the second argument is the name; give the type as dtype=");
        return parameter(load_data(value, dtype), name);
      },
      "value"_a, "name"_a = "", "dtype"_a = nb::none());
  def(m, "is_parameter", &is_parameter, "x"_a);
}

struct NameContext {
  std::string name;
  std::vector<std::shared_ptr<NameScope>> entered{};
};

}  // namespace

void bind_expr(nb::module_& m) {
  nb::class_<ExprObject> type(m, "Expr", doc("Expr"));
  bind_members(type);
  bind_operators(type);
  bind_leaves(m);

  m.def(
      "reshape", [](const Expr& x, const Shape& shape) { return x.reshape(shape); }, "x"_a,
      "shape"_a, doc("Expr.reshape"));
  m.def(
      "transpose",
      [](const Expr& x, const std::optional<Axes>& axes) {
        return x.transpose(axes.value_or(Axes{}));
      },
      "x"_a, "axes"_a = nb::none(), doc("Expr.transpose"));

  nb::class_<NameContext>(m, "name_scope",
                          "Names the expressions that this thread builds in a `with` block. Errors "
                          "and steps show the name.")
      .def(nb::init<std::string>(), "name"_a)
      .def(
          "__enter__",
          [](NameContext& self) { self.entered.push_back(std::make_shared<NameScope>(self.name)); })
      .def(
          "__exit__",
          [](NameContext& self, const nb::args& /*exception*/) {
            if (!self.entered.empty()) self.entered.pop_back();
          },
          nb::sig("def __exit__(self, *exception: object) -> None"));

  def(
      m, "format_graph",
      [](const Exprs& exprs, int depth) { return format_graph(exprs.list, {.depth = depth}); },
      "exprs"_a, nb::kw_only(), "depth"_a = FormatOptions().depth);
  def(m, "to_dot", [](const Exprs& exprs) { return to_dot(exprs.list); }, "exprs"_a);
}

}  // namespace faltung::python
