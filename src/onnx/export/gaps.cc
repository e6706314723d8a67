// What ONNX allows, but its runtimes lack or get wrong, in terms of what they do have: empty
// tensors, bfloat16, and much of float64.
#include <faltung/array.h>
#include <faltung/elementwise.h>
#include <faltung/grad.h>

#include <cmath>
#include <numbers>

#include "functions/pool.h"
#include "functions/windows.h"
#include "onnx/export/exporter.h"
#include "ops/conv.h"
#include "ops/gather.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/reduce.h"

namespace faltung::onnx {
namespace {

/// y, which has elements, without its operands that have none.
Expr without_empty_operands(const Expr& y) {
  Exprs in = y.node().inputs;
  if (as<Concat>(y)) {
    std::erase_if(in, is_empty);
    return concat(in, as<Concat>(y)->axis);
  }
  if (as<Conv>(y) || as<Matmul>(y)) return zeros_like(y);
  if (as<Pad>(y)) return broadcast_to(in[1], y.shape());
  if (const auto* op = as<Reduce>(y)) return filled_with_neutral(y, op->op);
  if (const auto* op = as<Scatter>(y)) return filled_with_neutral(y, op->op);
  return y.node().op->expand(in);
}

/// Each result is rounded to the narrow type, as it is in Faltung.
Expr in_wider_type(const Expr& y, DType narrow, DType wide) {
  Exprs in = y.node().inputs;
  for (Expr& x : in) x = x.dtype() == narrow ? x.astype(wide) : x;
  return with_inputs(y, in).astype(y.dtype());
}

Expr forward_as_product(const Conv& op, const Expr& x, const Expr& w, const Shape& result) {
  const Shape kernel = spatial_shape(w, "w");
  const Size pixels = element_count({result.begin() + 2, result.end()});
  const Size terms = w.shape(1) * element_count(kernel);
  const Expr taps =
      windows(x, kernel, op.window, 0)
          .reshape({x.shape(0), op.groups, w.shape(1), pixels, element_count(kernel)});
  const Expr filters = op.flip ? flip(w, axis_range(2, w.ndim())) : w;
  return matmul(filters.reshape({op.groups, floor_divide(w.shape(0), op.groups), terms}),
                swapaxes(taps, 3, 4).reshape({x.shape(0), op.groups, terms, pixels}))
      .reshape(result);
}

/// A convolution as a matrix product. Its gradients are those of that product.
Expr conv_as_product(const Expr& y) {
  const Conv& op = *as<Conv>(y);
  const Exprs& in = y.node().inputs;
  if (op.pass == ConvPass::forward) return forward_as_product(op, in[0], in[1], y.shape());
  const Expr wanted = stop_gradient(zeros_like(y));
  const bool is_input = op.pass == ConvPass::input_grad;
  const Expr& dy = in[is_input ? 0 : 1];
  const Expr forward = is_input ? forward_as_product(op, wanted, in[1], dy.shape())
                                : forward_as_product(op, in[0], wanted, dy.shape());
  return vjp({forward}, {wanted}, {dy})[0];
}

/// The trapezoidal rule on erf(x) = 2/pi times the integral of exp(-t^2) sin(2xt) / t. With this
/// step it is exact in float64 up to 6, where erf is 1.
Expr erf_in_float64(const Expr& a) {
  constexpr double kStep = 0.25;
  constexpr Int kPoints = 26;
  std::vector<double> frequencies, weights;
  for (Int i = 1; i <= kPoints; ++i) {
    const double t = kStep * static_cast<double>(i);
    frequencies.push_back(2 * t);
    weights.push_back(std::exp(-t * t) / t);
  }
  const Expr x = clip(a, -6, 6);
  const Expr waves = sin(expand_dims(x, {-1}) * constant(Tensor::from(frequencies, {kPoints})));
  const Expr rest = sum(waves * constant(Tensor::from(weights, {kPoints})), {.axis = -1});
  return (x + rest) * (2 * kStep / std::numbers::pi);
}

/// The float32 angle, and the tangent of what it misses, which is that small angle itself.
Expr arctan_in_float64(const Expr& a) {
  const Expr x = clip(a, -1e30, 1e30);
  const Expr angle = arctan(x.astype(DType::float32)).astype(DType::float64);
  return angle + (x * cos(angle) - sin(angle)) / (cos(angle) + x * sin(angle));
}

/// exp(x) / 2, which overflows only if that does.
Expr half_exp(const Expr& x) { return exp(x - std::numbers::ln2); }

/// Both inverse hyperbolic functions approach log(2 x), where their own formulas would overflow.
Expr unless_large(const Expr& x, const Expr& usual) {
  return where(greater(x, 1e10), log(x) + std::numbers::ln2, usual);
}

Expr map_in_float64(Scalar op, const Expr& x) {
  switch (op) {
    case Scalar::erf: return erf_in_float64(x);
    case Scalar::softplus: return relu(x) + log1p(exp(-abs(x)));
    case Scalar::tan: return sin(x) / cos(x);
    case Scalar::sinh:
      return where(less(abs(x), 1), (expm1(x) - expm1(-x)) * 0.5, half_exp(x) - half_exp(-x));
    case Scalar::cosh: return half_exp(x) + half_exp(-x);
    case Scalar::arctan: return arctan_in_float64(x);
    case Scalar::arcsin: return 2 * arctan(x / (1 + sqrt((1 - x) * (1 + x))));
    case Scalar::arccos: return 2 * arctan(sqrt((1 - x) / (1 + x)));
    case Scalar::arctanh: return sign(x) * log1p(2 * abs(x) / (1 - abs(x))) * 0.5;
    case Scalar::arccosh: return unless_large(x, log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)));
    case Scalar::arcsinh:
      return sign(x) *
             unless_large(abs(x), log1p(abs(x) + abs(x) / (1 / abs(x) + sqrt(1 / square(x) + 1))));
    case Scalar::log1p: {
      // The quotient makes up for rounding the sum. As x + 1, that would be log1p again.
      const Expr near = x - -1;
      return where(equal(near, 1), x, log(near) * where(greater(x, 1), 1, x / (near - 1)));
    }
    default: return {};
  }
}

Expr restated(const Expr& y) {
  const Exprs& in = y.node().inputs;
  if (std::ranges::any_of(in, is_empty)) return without_empty_operands(y);
  if (in.empty() || as<Cast>(y)) return {};
  if (std::ranges::count(in, DType::bfloat16, &Expr::dtype) > 0)
    return in_wider_type(y, DType::bfloat16, DType::float32);
  if (as<Pad>(y) && (y.dtype() == DType::int16 || y.dtype() == DType::uint16))
    return in_wider_type(y, y.dtype(), DType::int32);
  if (y.dtype() != DType::float64) return {};
  if (as<Conv>(y)) return conv_as_product(y);
  if (const auto* op = as<Pool>(y); op != nullptr && !op->is_max) return op->expand(in);
  return as<Map>(y) ? map_in_float64(as<Map>(y)->op, in[0]) : Expr();
}

}  // namespace

Expr filled_with_neutral(const Expr& like, Scalar op) {
  const Operand value = is_float(like.dtype()) ? Operand(neutral<double>(op)) : neutral<Int>(op);
  return full(like.shape(), value, like.dtype());
}

std::string export_around_gaps(Exporter& out, const Expr& y) {
  if (is_empty(y)) {
    const std::string nothing = out.emit("ConstantOfShape", {out.sizes(y.shape())});
    return out.emit("Cast", {nothing}, {{"to", element_number(y.dtype())}});
  }
  const Expr other = restated(y);
  return other ? out.value(other) : "";
}

}  // namespace faltung::onnx
