// Rules for elementwise operations.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include <algorithm>

#include "functions/promote.h"
#include "onnx/export/exporter.h"
#include "ops/leaves.h"
#include "ops/map.h"
#include "ops/movement.h"
#include "passes/rules.h"

namespace faltung::onnx {
namespace {

/// The operands, without the broadcasts that the operator makes itself.
std::vector<std::string> operands(Exporter& out, const Exprs& in) {
  const bool has_whole =
      std::ranges::any_of(in, [](const Expr& x) { return unbroadcast(x).is(x); });
  std::vector<std::string> names;
  for (const Expr& x : in)
    names.push_back(out.value(has_whole || !names.empty() ? unbroadcast(x) : x));
  return names;
}

/// The operation in terms of others, where ONNX lacks it for this type; otherwise null.
Expr restate(Scalar op, const Expr& a, const Expr& b) {
  const bool real = is_float(a.dtype());
  switch (op) {
    case Scalar::square: return a * a;
    case Scalar::relu: return real ? Expr() : maximum(a, 0);
    case Scalar::floor:
    case Scalar::ceil:
    case Scalar::round: return real ? Expr() : a;
    // These two forms keep their precision near 0.
    case Scalar::expm1: return tanh(a * 0.5) * (exp(a) + 1);
    // As a + 1, it would have log1p for its stable form again.
    case Scalar::log1p: return where(less(abs(a), 0.5), 2 * arctanh(a / (a + 2)), log(a - -1));
    case Scalar::floor_divide: {
      const Expr whole = a - remainder(a, b);
      return real ? where(equal(b, 0), a / b, round(whole / b)) : trunc_divide(whole, b);
    }
    case Scalar::trunc_divide: return real ? sign(a / b) * floor(abs(a / b)) : Expr();
    case Scalar::remainder: {
      if (!real) return {};
      const Expr rest = fmod(a, b);
      return where(less(sign(rest) * sign(b), 0), rest + b, rest);
    }
    default: return {};
  }
}

/// Runtimes fail where an integer is divided by zero, and Faltung gives 0.
std::string export_division(Exporter& out, Scalar op, const Expr& a, const Expr& b) {
  const bool may_be_zero = uniform_value(b).value_or(0) == 0;
  const Expr is_zero = equal(b, 0);
  const Exprs in = may_be_zero ? Exprs{where(is_zero, 0, a), where(is_zero, 1, b)} : Exprs{a, b};
  if (op == Scalar::fmod) return out.emit("Mod", operands(out, in), {{"fmod", Int{1}}});
  return out.emit(std::string(rule(op).onnx), operands(out, in));
}

std::string export_map(Exporter& out, Scalar op, const Exprs& in) {
  if (const Expr other = restate(op, in.front(), in.back())) return out.value(other);
  if (!is_float(in[0].dtype()) &&
      (op == Scalar::trunc_divide || op == Scalar::remainder || op == Scalar::fmod))
    return export_division(out, op, in[0], in[1]);
  if (op == Scalar::not_equal) return out.emit("Not", {out.emit("Equal", operands(out, in))});
  if (op == Scalar::fmod) return out.emit("Mod", operands(out, in), {{"fmod", Int{1}}});
  return rule(op).onnx.empty() ? "" : out.emit(std::string(rule(op).onnx), operands(out, in));
}

}  // namespace

Expr unbroadcast(const Expr& x) {
  const Expr& lifted = as<Broadcast>(x) ? operand(x) : x;
  if (!as<Reshape>(lifted) || operand(lifted).ndim() > lifted.ndim()) return lifted;
  Shape shape = operand(lifted).shape();
  shape.insert(shape.begin(), lifted.ndim() - shape.size(), 1);
  return shape == lifted.shape() ? operand(lifted) : lifted;
}

std::string export_elementwise(Exporter& out, const Expr& y) {
  if (!is_elementwise(y)) return {};
  // The file must not overflow where a compiled function does not.
  if (const Expr stable = rules::stable_form(y)) return out.value(stable);
  Exprs in = y.node().inputs;
  if (as<Cast>(y)) return out.emit("Cast", {out.value(in[0])}, {{"to", element_number(y.dtype())}});
  // ONNX or its runtimes lack most operations on bool and on the narrow and unsigned types.
  const DType given = in.back().dtype();
  if (given != DType::float16 && product_type(given) != given) {
    for (Expr& x : std::span(in).subspan(as<Where>(y) ? 1 : 0)) x = x.astype(product_type(given));
    return out.value(with_inputs(y, in).astype(y.dtype()));
  }
  return as<Where>(y) ? out.emit("Where", operands(out, in)) : export_map(out, as<Map>(y)->op, in);
}

}  // namespace faltung::onnx
