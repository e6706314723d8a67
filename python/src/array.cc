// The array functions: creation, movement, reductions and products.
#include <cstdint>

#include "adaptive.h"
#include "bind.h"
#include "one_of.h"

namespace faltung::python {

template <>
struct Convert<AxisSet> {
  static constexpr auto Name = make_caster<std::optional<Axes>>::Name;
  static AxisSet load(nb::handle value) {
    return value.is_none() ? AxisSet() : AxisSet(python::load<Axes>(value));
  }
};

template <>
struct Convert<TopK> {
  static constexpr auto Name = const_name("tuple[faltung._core.Expr, faltung._core.Expr]");
  static nb::tuple dump(const TopK& top) { return nb::make_tuple(top.values, top.indices); }
};

namespace {

/// NumPy's forms: one width, one (before, after) pair, or a pair for each axis.
Padding::Pairs pad_widths(nb::handle value) {
  if (!is_collection(value) || nb::len(value) == 0 || !is_collection(value[0]))
    return {load_sides(value)};
  Padding::Pairs pairs;
  for (const nb::handle entry : value) pairs.push_back(load_sides(entry));
  return pairs;
}

void bind_creation(nb::module_& m) {
  def(m, "full", &full, "shape"_a, "fill_value"_a, "dtype"_a = nb::none());
  def(m, "zeros", &zeros, "shape"_a, "dtype"_a = "float32");
  def(m, "ones", &ones, "shape"_a, "dtype"_a = "float32");
  def(m, "zeros_like", &zeros_like, "x"_a);
  def(m, "ones_like", &ones_like, "x"_a);
  def(
      m, "arange",
      [](const Size& start, const std::optional<Size>& stop, std::int64_t step) {
        return stop ? arange(start, *stop, step) : arange(0, start, step);
      },
      "start"_a, "stop"_a = nb::none(), "step"_a = 1);
}

void bind_movement(nb::module_& m) {
  def(m, "broadcast_to", &broadcast_to, "x"_a, "shape"_a);
  def(m, "expand_dims", &expand_dims, "x"_a, "axis"_a);
  def(m, "squeeze", &squeeze, "x"_a, "axis"_a = nb::none());
  def(m, "moveaxis", &moveaxis, "x"_a, "source"_a, "destination"_a);
  def(m, "swapaxes", &swapaxes, "x"_a, "axis1"_a, "axis2"_a);
  def(m, "flip", &flip, "x"_a, "axis"_a = nb::none());
  def(m, "tile", &tile, "x"_a, "reps"_a);
  def(m, "concat", &concat, "parts"_a, "axis"_a = 0);
  def(m, "stack", &stack, "parts"_a, "axis"_a = 0);
  def(
      m, "split",
      [](const Expr& x, nb::handle cuts, int axis) {
        return is_collection(cuts) ? split(x, load<Shape>(cuts), axis)
                                   : split(x, load<std::int64_t>(cuts), axis);
      },
      "x"_a, "indices_or_sections"_a, "axis"_a = 0);
  def(
      m, "pad",
      [](const Expr& x, nb::handle widths, const OneOf<"constant", "edge", "reflect", "wrap">& mode,
         const Operand& values) {
        return pad(x, pad_widths(widths),
                   {.mode = mode.as<PadMode>("mode"), .constant_values = values});
      },
      "x"_a, "pad_width"_a, "mode"_a = "constant", nb::kw_only(), "constant_values"_a = 0);
  def(m, "take", &take, "x"_a, "indices"_a, "axis"_a = nb::none());
  def(m, "take_along_axis", &take_along_axis, "x"_a, "indices"_a, "axis"_a);
  def(
      m, "put_along_axis",
      [](const Expr& x, const Expr& indices, const Operand& values, int axis,
         const OneOf<"replace", "add", "multiply", "minimum", "maximum">& mode) {
        return put_along_axis(x, indices, values, axis, {mode.as<PutMode>("mode")});
      },
      "x"_a, "indices"_a, "values"_a, "axis"_a, nb::kw_only(), "mode"_a = "replace");
  def(
      m, "top_k",
      [](const Expr& x, const Size& k, int axis, bool largest) {
        return top_k(x, k, {axis, largest});
      },
      "x"_a, "k"_a, nb::kw_only(), "axis"_a = -1, "largest"_a = true);
}

struct NamedReduction {
  const char* name;
  Expr (*function)(const Expr&, const ReduceOptions&);
};
constexpr NamedReduction kReductions[] = {
    {"min", min},       {"max", max},       {"all", all}, {"any", any}, {"logsumexp", logsumexp},
    {"argmin", argmin}, {"argmax", argmax},
};
/// Those to which NumPy gives a `dtype`.
constexpr NamedReduction kTypedReductions[] = {{"sum", sum}, {"prod", prod}, {"mean", mean}};

using MaybeType = std::optional<DType>;

Expr converted(const Expr& x, MaybeType dtype) { return x.astype(dtype.value_or(x.dtype())); }

/// Binds a function of x, and the same as a method of expressions.
template <class F, class... Extra>
void def_reduction(nb::module_& m, const char* name, const F& f, const Extra&... extra) {
  def(m, name, f, "x"_a, extra...);
  nb::borrow<nb::class_<ExprObject>>(m.attr("Expr")).def(name, f, extra..., doc(name));
}

}  // namespace

void bind_array(nb::module_& m) {
  bind_creation(m);
  bind_movement(m);
  for (const NamedReduction& reduction : kReductions) {
    def_reduction(
        m, reduction.name,
        [reduce = reduction.function](const Expr& x, const AxisSet& axis, bool keepdims) {
          return reduce(x, {.axis = axis, .keepdims = keepdims});
        },
        "axis"_a = nb::none(), nb::kw_only(), "keepdims"_a = false);
  }
  const auto axis = "axis"_a = nb::none();
  const auto dtype = "dtype"_a = nb::none();
  // In NumPy and PyTorch, a norm's second argument is its order.
  def(
      m, "norm",
      [](const Expr& x, const AxisSet& axis, bool keepdims) { return norm(x, {axis, keepdims}); },
      "x"_a, nb::kw_only(), axis, "keepdims"_a = false);
  for (const NamedReduction& reduction : kTypedReductions) {
    def_reduction(
        m, reduction.name,
        [reduce = reduction.function](const Expr& x, const AxisSet& axis, MaybeType dtype,
                                      bool keepdims) {
          return converted(reduce(converted(x, dtype), {axis, keepdims}), dtype);
        },
        axis, dtype, nb::kw_only(), "keepdims"_a = false);
  }
  def_reduction(
      m, "var",
      [](const Expr& x, const AxisSet& axis, MaybeType dtype, double ddof, bool keepdims) {
        return converted(var(converted(x, dtype), {axis, keepdims, ddof}), dtype);
      },
      axis, dtype, nb::kw_only(), "ddof"_a = 0, "keepdims"_a = false);
  def(
      m, "cumsum",
      [](const Expr& x, std::optional<int> axis, MaybeType dtype) {
        return converted(cumsum(converted(x, dtype), axis), dtype);
      },
      "x"_a, axis, dtype);
  def(
      m, "matmul", [](const Adaptive& a, const Adaptive& b) { return call_adapted(matmul, a, b); },
      "a"_a, "b"_a);
  def(
      m, "einsum",
      [](const std::string& subscripts, const nb::args& operands) {
        return einsum(subscripts, load<std::vector<Expr>>(operands));
      },
      nb::sig("def einsum(subscripts: str, /, *operands: faltung.typing.ExprLike) -> Expr"));
}

}  // namespace faltung::python
