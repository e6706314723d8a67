// The float parameters behind a quantised file's integer weights.
#include <faltung/array.h>

#include "functions/quantize.h"
#include "onnx/operators/quantize.h"
#include "onnx/weights.h"
#include "ops/leaves.h"

namespace faltung::onnx {
namespace {

/// (values - zeros) * scales, where the last two are one number or run along an axis.
Tensor dequantized(const Tensor& values, const Tensor& scales, const Tensor& zeros, int axis) {
  Tensor result = values.astype(DType::float32);
  const Tensor offsets = zeros.astype(DType::float32);
  const AroundAxis n =
      scales.size() > 1 ? around_axis(values.shape(), axis) : AroundAxis{1, 1, values.size()};
  float* to = result.mutable_values<float>().data();
  for (Int run = 0; run < n.outer * n.length; ++run, to += n.inner) {
    const float scale = scales.values<float>()[run % n.length];
    const float zero = offsets.values<float>()[run % n.length];
    for (Int i = 0; i < n.inner; ++i) to[i] = (to[i] - zero) * scale;
  }
  return result;
}

/// Whether float32 holds the integers with enough bits to spare to scale them and back.
bool survives_float32(const Tensor& values) {
  const auto is_modest = [](std::int32_t value) { return value > -(1 << 21) && value < 1 << 21; };
  return values.dtype() == DType::int32
             ? std::ranges::all_of(values.values<std::int32_t>(), is_modest)
             : is_8_bit(values.dtype());
}

}  // namespace

void add_master_weight(const Node& dequantize, Weights& weights) {
  const auto input = [&](std::size_t i) {
    const auto found =
        weights.values.find(i < dequantize.inputs.size() ? dequantize.inputs[i] : "");
    return found != weights.values.end() ? found->second.expr() : Expr();
  };
  const Expr q = input(0);
  const Expr scales = input(1);
  const bool has_zeros = dequantize.inputs.size() > 2 && !dequantize.inputs[2].empty();
  const auto is_constant = [](const Expr& x) { return x && as<Constant>(x); };
  if (!is_constant(q) || !is_constant(scales) || (has_zeros && !is_constant(input(2)))) return;
  const Tensor values = stored_value(q.node());
  const Tensor scale_values = stored_value(scales.node());
  const Tensor zero_values =
      has_zeros ? stored_value(input(2).node()) : Tensor::zeros(q.dtype(), scale_values.shape());

  const auto given = dequantize.attributes.find("axis");
  const Int* named =
      given != dequantize.attributes.end() ? std::get_if<Int>(&given->second) : nullptr;
  const Int axis = named == nullptr ? 1 : *named + (*named < 0 ? q.ndim() : 0);
  const bool runs_along_axis =
      axis >= 0 && axis < q.ndim() && scale_values.shape() == Extents{values.shape()[axis]};
  const auto is_normal = [](double scale) { return scale > 1e-30 && scale < 1e30; };
  if (q.ndim() == 0 || values.size() == 0 || (scale_values.size() != 1 && !runs_along_axis) ||
      zero_values.size() != scale_values.size() || zero_values.dtype() != q.dtype() ||
      scales.dtype() != DType::float32 || !is_constant_where(scales, is_normal) ||
      !survives_float32(values) || !survives_float32(zero_values))
    return;

  const std::string& name = dequantize.inputs[0];
  const NameScope scope(name);
  const std::function initial = [=] {
    return dequantized(values, scale_values, zero_values, static_cast<int>(axis));
  };
  const Parameter master(make(State{std::make_shared<Variable>(initial)}));
  Shape line(scale_values.size() > 1 ? q.ndim() : 0, 1);
  if (!line.empty()) line[axis] = q.shape(static_cast<int>(axis));
  const Expr zero = has_zeros ? settled(input(2)).reshape(line) : zeros({}, q.dtype());
  weights.parameters[name] = master;
  weights.values.insert_or_assign(name,
                                  make(Quantize{}, {master, settled(scales).reshape(line), zero}));
}

}  // namespace faltung::onnx
