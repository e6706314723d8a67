// The elementwise functions.
#include "bind.h"

namespace faltung::python {
namespace {

struct NamedUnary {
  const char* name;
  Expr (*function)(const Operand&);
};
constexpr NamedUnary kUnary[] = {
    {"logical_not", logical_not},
    {"isnan", isnan},
    {"isinf", isinf},
    {"isfinite", isfinite},
    {"negative", negative},
    {"abs", abs},
    {"sign", sign},
    {"square", square},
    {"floor", floor},
    {"ceil", ceil},
    {"round", round},
    {"sqrt", sqrt},
    {"exp", exp},
    {"expm1", expm1},
    {"log", log},
    {"log1p", log1p},
    {"erf", erf},
    {"erfinv", erfinv},
    {"sin", sin},
    {"cos", cos},
    {"tan", tan},
    {"arcsin", arcsin},
    {"arccos", arccos},
    {"arctan", arctan},
    {"sinh", sinh},
    {"cosh", cosh},
    {"tanh", tanh},
    {"arcsinh", arcsinh},
    {"arccosh", arccosh},
    {"arctanh", arctanh},
    {"relu", relu},
    {"sigmoid", sigmoid},
    {"softplus", softplus},
    {"silu", silu},
    {"gelu", gelu},
};

struct NamedBinary {
  const char* name;
  Expr (*function)(const Operand&, const Operand&);
};
constexpr NamedBinary kBinary[] = {
    {"add", add},
    {"subtract", subtract},
    {"multiply", multiply},
    {"divide", divide},
    {"floor_divide", floor_divide},
    {"trunc_divide", trunc_divide},
    {"remainder", remainder},
    {"fmod", fmod},
    {"power", power},
    {"minimum", minimum},
    {"maximum", maximum},
    {"squared_difference", squared_difference},
    {"equal", equal},
    {"not_equal", not_equal},
    {"less", less},
    {"less_equal", less_equal},
    {"greater", greater},
    {"greater_equal", greater_equal},
    {"logical_and", logical_and},
    {"logical_or", logical_or},
    {"logical_xor", logical_xor},
};

}  // namespace

void bind_elementwise(nb::module_& m) {
  for (const auto& [name, function] : kUnary) def(m, name, function, "x"_a);
  for (const auto& [name, function] : kBinary) def(m, name, function, "a"_a, "b"_a);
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
