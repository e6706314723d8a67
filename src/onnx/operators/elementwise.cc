// Arithmetic, comparisons and casts.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include <cmath>

#include "onnx/operators.h"
#include "ops/leaves.h"

namespace faltung::onnx {
namespace {

using Unary = Expr (*)(const Operand&);
using Binary = Expr (*)(const Operand&, const Operand&);
/// A Binary on the host. It gives nothing where only the graph can compute the result.
using OnHost = std::optional<Size> (*)(const Size&, const Size&);

Operator::Convert unary(Unary f) {
  return [f](Call& in) { return f(in[0]).astype(in.value(0).dtype()); };
}

/// Before opset 7 the second operand broadcasts on request, lined up at an axis of the first.
Value second_operand(Call& in) {
  const Value& b = in.value(1);
  const bool broadcasts = in.flag("broadcast");
  const std::optional<Int> axis =
      broadcasts || in.opset() < 7 ? in.find<Int>("axis") : std::nullopt;
  if (!broadcasts || !axis) return b;
  const int ndim = in.value(0).ndim();
  Shape shape = b.shape();
  shape.resize(std::max(ndim - to_axis(*axis, ndim), b.ndim()), 1);
  return b.reshaped([&](const Expr& x) { return x.reshape(shape); });
}

/// Whether host arithmetic, which refuses to overflow, is safe. The graph's wraps.
bool is_modest(const Size& size) {
  constexpr Int kLimit = Int{1} << 31;
  return !provably_less(size, -kLimit) && !provably_less(kLimit - 1, size);
}

/// An integer converted to a host array's type.
Size converted(const Size& size, DType dtype) {
  if (dtype == DType::boolean) return size.known() ? size != 0 : minimum(maximum(size, -size), 1);
  return dtype == DType::int32 && !is_modest(size) ? static_cast<std::int32_t>(size.value()) : size;
}

Value combine(const Value& a, const Value& b, Binary f, OnHost on_host) {
  if (a.dtype() != b.dtype()) {
    fail<ModelError>("the operands, {} and {}, must have one type", a.expr(), b.expr());
  }
  Expr y = f(a.expr(), b.expr());
  if (on_host == nullptr || a.host() == nullptr || b.host() == nullptr ||
      y.dtype() == DType::boolean || !HostArray::suits(y.dtype(), y.shape())) {
    return y;
  }
  bool exact = true;
  HostArray array = HostArray::generate(y.dtype(), to_extents(y.shape()), [&](const Extents& i) {
    const Size& p = a.host()->at(i);
    const Size& q = b.host()->at(i);
    const std::optional<Size> r = is_modest(p) && is_modest(q) ? on_host(p, q) : std::nullopt;
    exact = exact && r;
    return converted(r.value_or(0), y.dtype());
  });
  return exact ? Value(std::move(array)) : Value(y);
}

Operator::Convert binary(Binary f, OnHost on_host = nullptr) {
  return [f, on_host](Call& in) { return combine(in.value(0), second_operand(in), f, on_host); };
}

template <class F>
std::optional<Size> on_sizes(const Size& a, const Size& b) {
  return F()(a, b);
}

std::optional<Size> divide_sizes(const Size& a, const Size& b) {
  if (b == 0) return 0;
  if (a.known() && provably_negative(b)) return a.value() / b.value();
  if (maximum(b, 0) != b) return std::nullopt;
  // Toward zero, whatever sign a turns out to have.
  return floor_divide(maximum(a, 0), b) - floor_divide(maximum(-a, 0), b);
}

Expr divide_in_type(const Operand& a, const Operand& b) {
  return is_float(std::get<Expr>(a.value()).dtype()) ? divide(a, b) : trunc_divide(a, b);
}

std::optional<Size> remainder_of_sizes(const Size& a, const Size& b) {
  return b == 0 ? 0 : a - floor_divide(a, b) * b;
}

std::optional<Size> smaller(const Size& a, const Size& b) { return minimum(a, b); }
std::optional<Size> larger(const Size& a, const Size& b) { return maximum(a, b); }

Outputs modulo(Call& in) {
  return (in.flag("fmod") ? binary(fmod) : binary(remainder, remainder_of_sizes))(in);
}

Expr raise(Call& in) {
  const Expr x = in[0];
  const Expr exponent = second_operand(in).expr();
  const DType dtype =
      is_float(x.dtype()) || !is_float(exponent.dtype()) ? x.dtype() : DType::float64;
  return power(x.astype(dtype), exponent.astype(dtype)).astype(x.dtype());
}

Value fold(Call& in, Binary f, OnHost on_host = nullptr) {
  Value y = in.value(0);
  for (std::size_t i = 1; i < in.input_count(); ++i) y = combine(y, in.value(i), f, on_host);
  return y;
}

Value cast(Call& in, DType dtype, const NarrowType* narrow) {
  const bool saturate = in.flag("saturate", true);
  const std::string mode = in.choice("round_mode", {"up", "down", "nearest"});
  const Value& x = in.value(0);
  if (narrow != nullptr) return Value(narrow->round(x.expr(), saturate, mode)).as_narrow(narrow);
  if (x.host() == nullptr || !HostArray::suits(dtype, x.shape())) return x.expr().astype(dtype);
  HostArray array = *x.host();
  array.dtype = dtype;
  for (Size& size : array.elements) size = converted(size, dtype);
  return array;
}

Value cast_to(Call& in) {
  const Int to = in.get<Int>("to");
  return cast(in, element_type(to), NarrowType::find(to));
}

Expr limit(Call& in) {
  const auto bound = [&](const std::string& name, std::size_t i) {
    if (in.opset() >= 11 && in.has(i)) return in[i];
    const std::optional<double> given = in.find<double>(name);
    return given ? full({}, *given, in[0].dtype()) : Expr();
  };
  Expr y = in[0];
  const Expr low = bound("min", 1);
  const Expr high = bound("max", 2);
  if (low && high && is_float(y.dtype()) && low.dtype() == y.dtype() && high.dtype() == y.dtype() &&
      low.ndim() + high.ndim() == 0) {
    // Numbers give a cheaper gradient.
    const std::optional<double> least = uniform_value(low);
    const std::optional<double> most = uniform_value(high);
    if (least && most) return clip(y, *least, *most);
  }
  if (low) y = maximum(y, low);
  if (high) y = minimum(y, high);
  return y;
}

Expr is_infinite(Call& in) {
  return logical_or(logical_and(equal(in[0], HUGE_VAL), in.flag("detect_positive", true)),
                    logical_and(equal(in[0], -HUGE_VAL), in.flag("detect_negative", true)));
}

}  // namespace

Operators elementwise_operators() {
  return {
      {"Add", 6, "o", binary(add, on_sizes<std::plus<>>)},
      {"Sub", 6, "o-", binary(subtract, on_sizes<std::minus<>>)},
      {"Mul", 6, "o", binary(multiply, on_sizes<std::multiplies<>>)},
      {"Div", 6, "o-", binary(divide_in_type, divide_sizes)},
      {"Mod", 10, "-", modulo},
      {"Pow", 1, "-s", raise},
      {"Min", 6, "-", [](Call& in) { return fold(in, minimum, smaller); }},
      {"Max", 6, "-", [](Call& in) { return fold(in, maximum, larger); }},
      {"Sum", 6, "o", [](Call& in) { return fold(in, add); }},
      {"Mean", 6, "-", [](Call& in) { return fold(in, add).expr() / in.input_count(); }},
      {"Clip", 6, "-s", limit},
      {"Where", 9, "-", [](Call& in) { return where(in[0], in[1], in[2]); }},
      {"Cast", 6, "o", cast_to},
      {"CastLike", 15, "o-",
       [](Call& in) { return cast(in, in.value(1).dtype(), in.value(1).narrow()); }},

      {"Equal", 1, "-", binary(equal)},
      {"Less", 1, "-", binary(less)},
      {"LessOrEqual", 12, "-", binary(less_equal)},
      {"Greater", 1, "-", binary(greater)},
      {"GreaterOrEqual", 12, "-", binary(greater_equal)},
      {"And", 1, "-", binary(logical_and)},
      {"Or", 1, "-", binary(logical_or)},
      {"Xor", 1, "-", binary(logical_xor)},
      {"Not", 1, "-", unary(logical_not)},
      {"IsNaN", 9, "-", [](Call& in) { return isnan(in[0]); }},
      {"IsInf", 10, "-", is_infinite},

      {"Neg", 6, "-", unary(negative)},
      {"Abs", 6, "-", unary(abs)},
      {"Sign", 9, "-", unary(sign)},
      {"Floor", 6, "-", unary(floor)},
      {"Ceil", 6, "-", unary(ceil)},
      {"Round", 11, "-", unary(round)},
      {"Reciprocal", 6, "-", [](Call& in) { return 1 / in[0]; }},
      {"Sqrt", 6, "-", unary(sqrt)},
      {"Exp", 6, "-", unary(exp)},
      {"Log", 6, "-", unary(log)},
      {"Expm1", 29, "-", unary(expm1)},
      {"Log1p", 29, "-", unary(log1p)},
      {"Erf", 9, "-", unary(erf)},
      {"Sin", 7, "-", unary(sin)},
      {"Cos", 7, "-", unary(cos)},
      {"Tan", 7, "-", unary(tan)},
      {"Asin", 7, "-", unary(arcsin)},
      {"Acos", 7, "-", unary(arccos)},
      {"Atan", 7, "-", unary(arctan)},
      {"Sinh", 9, "-", unary(sinh)},
      {"Cosh", 9, "-", unary(cosh)},
      {"Tanh", 6, "-", unary(tanh)},
      {"Asinh", 9, "-", unary(arcsinh)},
      {"Acosh", 9, "-", unary(arccosh)},
      {"Atanh", 9, "-", unary(arctanh)},
  };
}

}  // namespace faltung::onnx
