#include "functions/quantize.h"

#include <faltung/array.h>
#include <faltung/elementwise.h>
#include <faltung/grad.h>

#include "functions/pool.h"
#include "functions/promote.h"
#include "functions/resize.h"
#include "graph/walk.h"
#include "ops/annotations.h"
#include "ops/gather.h"
#include "ops/leaves.h"
#include "ops/map.h"
#include "ops/movement.h"

namespace faltung {
namespace {

/// Whether the operation only picks elements of its operands, and so does the same to floats.
bool picks_elements(const Expr& x) {
  const auto* pool = as<Pool>(x);
  return as<Reshape>(x) || as<Transpose>(x) || as<Slice>(x) || as<Concat>(x) || as<Broadcast>(x) ||
         as<Pad>(x) || as<Gather>(x) || as<Resample>(x) || is_annotation(x) ||
         (pool != nullptr && pool->is_max);
}

/// Floats that are within half a step of the integers q, and have gradients.
Expr before_rounding(const Expr& q, DType dtype) {
  const auto is_source = [&](const Expr& x) {
    return x.dtype() != q.dtype() || !picks_elements(x);
  };
  NodeMap<Expr> floats;
  const auto float_of = [&](const Expr& x) {
    if (const Expr* known = floats.find(&x.node())) return *known;
    if (x.dtype() != q.dtype()) return x;
    if (!as<Quantize>(x)) return x.astype(dtype);
    const ElementType& type = type_info(x.dtype());
    const Expr steps = operand(x, 0).astype(dtype) / operand(x, 1).astype(dtype);
    return clip(steps + operand(x, 2).astype(dtype), static_cast<double>(type.lowest()) - 0.5,
                static_cast<double>(type.highest()) + 0.5);
  };
  for (const Expr& x : topological_order({q}, is_source)) {
    Exprs operands;
    std::ranges::transform(x.node().inputs, std::back_inserter(operands), float_of);
    floats[&x.node()] = make_node(x.node().op, std::move(operands));
  }
  return float_of(q);
}

}  // namespace

AxisMap Scaled::along(Operands in, int axis) {
  Axes axes = {axis};
  for (const Expr& each : in.subspan(1))
    axes.push_back(each.ndim() == 0 || each.shape(axis) == 1 ? kWhole : axis);
  return axes;
}

Expr round_as_float32(const Expr& x) { return round(make(Cast{DType::float32}, {x})); }

Expr Quantize::expand(Operands in) {
  const ElementType& type = type_info(in[2].dtype());
  const Expr steps = in[0] / in[1];
  const Expr whole = steps.dtype() == DType::float32 ? round_as_float32(steps) : round(steps);
  const DType dtype = compute_type(steps.dtype());
  const Expr y = whole.astype(dtype) + in[2].astype(dtype);
  const auto lowest = static_cast<double>(type.lowest());
  return minimum(where(greater(y, lowest), y, lowest), static_cast<double>(type.highest()))
      .astype(type.dtype);
}

Expr Dequantize::expand(Operands in) {
  const DType dtype = in[1].dtype();
  return (in[0].astype(dtype) - in[2].astype(dtype)) * in[1];
}

Exprs Dequantize::gradient(const Expr& y, const Expr& g) {
  const Expr scale = stop_gradient(operand(y, 1));
  return {{}, vjp({expand(Exprs{operand(y, 0), scale, operand(y, 2)})}, {scale}, {g})[0], {}};
}

Type FlipSign::infer(Operands in) {
  return {in[0].dtype() == DType::int8 ? DType::uint8 : DType::int8, in[0].shape()};
}

Expr FlipSign::expand(Operands in) {
  const DType dtype = infer(in).dtype;
  return (in[0].astype(DType::int32) + (dtype == DType::uint8 ? 128 : -128)).astype(dtype);
}

Expr flip_sign(const Expr& x) {
  const std::optional<double> value = x.ndim() == 0 ? uniform_value(x) : std::nullopt;
  if (!value) return make(FlipSign{}, {x});
  const bool is_signed = x.dtype() == DType::int8;
  return full({}, static_cast<Int>(*value) + (is_signed ? 128 : -128),
              is_signed ? DType::uint8 : DType::int8);
}

std::optional<Quantization> Quantization::of(const Expr& x) {
  if (!as<Quantize>(x) && !as<Dequantize>(x)) return {};
  const Expr& scales = operand(x, 1);
  const Expr& zeros = operand(x, 2);
  if (scales.ndim() > 0 || zeros.ndim() > 0 || zeros.dtype() != DType::uint8) return {};
  const std::optional<double> scale = uniform_value(scales);
  const std::optional<double> zero = uniform_value(zeros);
  if (!scale || !zero || !are_usual_scales(scales)) return {};
  return Quantization{*scale, static_cast<Int>(*zero)};
}

Expr Quantization::quantize(const Expr& x) const {
  return make(Quantize{}, {x, full({}, scale, DType::float32), full({}, zero, DType::uint8)});
}

Expr Quantization::dequantize(const Expr& q) const {
  return make(Dequantize{}, {q, full({}, scale, DType::float32), full({}, zero, DType::uint8)});
}

bool is_constant_where(const Expr& x, const std::function<bool(double)>& test) {
  const Expr* source = &x;
  while (as<Reshape>(*source) || as<Transpose>(*source) || as<Broadcast>(*source) ||
         as<ExpectShape>(*source))
    source = &operand(*source);
  if (as<FlipSign>(*source)) {
    const double shift = source->dtype() == DType::uint8 ? 128 : -128;
    return is_constant_where(operand(*source), [&](double value) { return test(value + shift); });
  }
  if (const std::optional<double> value = uniform_value(*source)) return test(*value);
  const auto* constant = as<Constant>(*source);
  if (constant == nullptr) return false;
  const Tensor values = stored_value(source->node()).astype(DType::float64);
  return std::ranges::all_of(values.values<double>(), test);
}

bool are_usual_scales(const Expr& scales) {
  return scales.dtype() == DType::float32 &&
         is_constant_where(scales, [](double scale) { return scale >= 1e-15 && scale <= 1e15; });
}

Expr with_straight_through(const Expr& dequantized) {
  const Expr& scale = operand(dequantized, 1);
  const Expr surrogate = before_rounding(operand(dequantized), scale.dtype()) * scale;
  return make(WithGradientOf{}, {dequantized, surrogate});
}

}  // namespace faltung
