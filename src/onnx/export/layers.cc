// Rules for the operators that other tools look for: convolutions, pools, products, norms.
#include <faltung/array.h>

#include <algorithm>
#include <cmath>

#include "functions/integer_product.h"
#include "functions/norm.h"
#include "functions/pool.h"
#include "functions/quantize.h"
#include "functions/softmax.h"
#include "onnx/export/exporter.h"
#include "ops/conv.h"
#include "ops/leaves.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/reduce.h"

namespace faltung::onnx {
namespace {

bool is_below(const Size& size, Int limit) {
  return size.known() && size.value() >= 0 && size.value() < limit;
}

/// Whether the padding can be an attribute, which holds no formula and no crop.
bool has_plain_pads(const Window& window) {
  const auto is_plain = [](const Size& size) { return is_below(size, INT64_MAX); };
  return std::ranges::all_of(window.before, is_plain) &&
         std::ranges::all_of(window.after, is_plain);
}

/// x with the window's padding applied, which then leaves the window.
Expr take_padding(const Expr& x, Window& window, double fill) {
  std::vector<std::pair<Size, Size>> widths(2, {0, 0});
  Slice crop{Shape(x.ndim(), 0), Extents(x.ndim(), 1), x.shape()};
  for (int i = 0; i < window.rank(); ++i) {
    const Size before = std::exchange(window.before[i], 0);
    const Size after = std::exchange(window.after[i], 0);
    widths.emplace_back(maximum(before, 0), maximum(after, 0));
    crop.start[2 + i] = maximum(before, 0) - before;
    crop.shape[2 + i] = before + x.shape(2 + i) + after;
  }
  return make(crop, {pad(x, widths, {.constant_values = fill})});
}

Attributes attributes_of(const Window& window, const Shape& kernel) {
  Extents pads = to_extents(window.before);
  for (const Size& after : window.after) pads.push_back(after.value());
  Attributes attributes = {
      {"strides", window.stride}, {"dilations", window.dilation}, {"pads", pads}};
  if (std::ranges::all_of(kernel, &Size::known)) attributes["kernel_shape"] = to_extents(kernel);
  return attributes;
}

/// Nothing if the bias cannot be a part of it.
std::string export_conv(Exporter& out, const Expr& y, const Expr& bias = {}) {
  Conv op = *as<Conv>(y);
  if (op.pass == ConvPass::weight_grad) return {};
  if (!op.groups.known()) {
    fail<ModelError>("{} has {} groups, but ONNX needs a number{}", op.name(), op.groups,
                     in_node(y.name()));
  }
  Expr x = operand(y, 0);
  const Expr& w = operand(y, 1);
  const Shape kernel = spatial_shape(w, "w");
  Window& window = op.window;
  Extents extra;
  if (op.pass == ConvPass::input_grad) {
    // ONNX says what to cut from, and add to, all that the kernel reaches.
    Shape reach;
    for (int i = 0; i < window.rank(); ++i) {
      reach.push_back((x.shape(2 + i) - 1) * window.stride[i] + window.span(i, kernel[i]));
      const Size cut = reach[i] - window.before[i] - op.result_size[i];
      extra.push_back(is_below(-cut, window.stride[i]) ? -cut.value() : 0);
      window.after[i] = cut + extra[i];
    }
    if (!has_plain_pads(window)) {
      if (bias) return {};
      Window border = window;
      for (int i = 0; i < window.rank(); ++i) {
        border.before[i] = -std::exchange(window.before[i], 0);
        border.after[i] = extra[i] - std::exchange(window.after[i], 0);
      }
      op.result_size = reach;
      return out.value(take_padding(make(op, {x, w}), border, 0));
    }
  } else if (!has_plain_pads(window)) {
    x = take_padding(x, window, 0);
  }
  Attributes attributes = attributes_of(window, kernel);
  attributes["group"] = op.groups.value();
  if (!extra.empty()) attributes["output_padding"] = extra;
  std::vector inputs = {out.value(x), out.value(op.flip ? flip(w, axis_range(2, w.ndim())) : w)};
  if (bias) inputs.push_back(out.value(bias));
  return out.emit(extra.empty() ? "Conv" : "ConvTranspose", inputs, attributes);
}

/// The maximum or the mean of each window.
std::string export_pool(Exporter& out, const Expr& y) {
  Pool op = *as<Pool>(y);
  bool plain = true;
  // ONNX Runtime wants the padding to be smaller than the kernel.
  for (int i = 0; i < op.window.rank(); ++i) {
    plain = plain && is_below(op.window.before[i], op.kernel[i]) &&
            is_below(op.window.after[i], op.kernel[i]);
  }
  const Expr x =
      plain ? operand(y) : take_padding(operand(y), op.window, op.is_max ? -HUGE_VAL : 0);
  Attributes attributes = attributes_of(op.window, to_shape(op.kernel));
  if (!op.is_max) attributes["count_include_pad"] = Int{1};
  return out.emit(op.is_max ? "MaxPool" : "AveragePool", {out.value(x)}, attributes);
}

std::string export_product(Exporter& out, const Expr& y, const Expr& bias = {}) {
  const Matmul& op = *as<Matmul>(y);
  Exprs in = y.node().inputs;
  const std::array flags = {op.transpose_a, op.transpose_b};
  if (y.ndim() != 2 || !is_float(y.dtype())) {
    if (bias) return {};
    const auto matrix = [&](int i) {
      return out.value(flags[i] ? swapaxes(in[i], -1, -2) : in[i]);
    };
    return out.emit("MatMul", {matrix(0), matrix(1)});
  }
  std::vector<std::string> inputs;
  Attributes attributes;
  for (int i = 0; i < 2; ++i) {
    const bool swapped = as<Transpose>(in[i]) != nullptr;
    inputs.push_back(out.value(swapped ? operand(in[i]) : in[i]));
    if (swapped != flags[i]) attributes[i == 0 ? "transA" : "transB"] = Int{1};
  }
  if (bias) inputs.push_back(out.value(bias));
  return out.emit("Gemm", inputs, attributes);
}

/// A convolution or a product plus one value for each channel.
std::string export_biased(Exporter& out, const Expr& y, const Expr& added) {
  if (!(as<Conv>(y) || as<Matmul>(y)) || !out.read_once(y)) return {};
  const Expr bias = channel_values(added);
  if (!bias || std::ranges::any_of(y.node().inputs, is_empty)) return {};
  if (as<Conv>(y) && y.dtype() == DType::float64) return {};
  return as<Conv>(y) ? export_conv(out, y, bias) : export_product(out, y, bias);
}

/// A sum divided by the number of its terms.
std::string export_mean(Exporter& out, const Expr& total, const Expr& divisor) {
  const Expr number = unbroadcast(divisor);
  const auto* literal = as<Literal>(number);
  const Size* terms = literal != nullptr ? std::get_if<Size>(&literal->value) : nullptr;
  if (terms == nullptr || *terms == 0) return {};
  if (const auto* pool = as<Pool>(total)) {
    const bool is_portable = total.dtype() != DType::float64 && !is_empty(operand(total));
    return !pool->is_max && is_portable && *terms == product(pool->kernel) ? export_pool(out, total)
                                                                           : "";
  }
  const Expr& kept = as<Reshape>(total) ? operand(total) : total;
  const auto* op = as<Reduce>(kept);
  if (op == nullptr || op->op != Scalar::add ||
      *terms != element_count(permuted(operand(kept).shape(), op->axes))) {
    return {};
  }
  const bool keeps = kept.is(total);
  if (!keeps && squeeze(kept, op->axes).shape() != total.shape()) return {};
  return out.emit("ReduceMean",
                  {out.value(operand(kept)), out.sizes({op->axes.begin(), op->axes.end()})},
                  {{"keepdims", Int{keeps ? 1 : 0}}});
}

/// Nothing unless the scales and the zero points both are one number, or both run along one axis.
std::string export_quantizing(Exporter& out, const Expr& y) {
  const Expr& scale = operand(y, 1);
  Expr zero = operand(y, 2);
  const auto is_long = [](const Size& size) { return size != 1; };
  if (scale.dtype() != DType::float32 || !is_8_bit(zero.dtype()) ||
      std::ranges::count_if(scale.shape(), is_long) != (scale.ndim() > 0 ? 1 : 0) ||
      (zero.ndim() > 0 && zero.shape() != scale.shape()))
    return {};
  const Shape flat = scale.ndim() > 0 ? Shape{elements(scale)} : Shape{};
  const Int axis = std::ranges::find_if(scale.shape(), is_long) - scale.shape().begin();
  zero = broadcast_to(zero, scale.shape());
  return out.emit(
      as<Quantize>(y) ? "QuantizeLinear" : "DequantizeLinear",
      {out.value(operand(y)), out.value(scale.reshape(flat)), out.value(zero.reshape(flat))},
      {{"axis", axis}});
}

}  // namespace

Expr channel_values(const Expr& x) {
  const Expr& lifted = as<Broadcast>(x) ? operand(x) : x;
  Shape shape(x.ndim(), 1);
  shape[1] = x.shape(1);
  if (lifted.shape() != shape) return {};
  return (as<Reshape>(lifted) ? operand(lifted) : lifted).reshape({x.shape(1)});
}

std::string export_layer(Exporter& out, const Expr& y) {
  if (as<Quantize>(y) || as<Dequantize>(y)) return export_quantizing(out, y);
  if (const auto* op = as<IntegerProduct>(y); op != nullptr && as<Conv>(*op->product)) {
    fail<ModelError>("an integer convolution can be written only by the model's own save(){}",
                     in_node(y.name()));
  }
  const Exprs& in = y.node().inputs;
  if (as<Conv>(y)) return export_conv(out, y);
  if (as<Matmul>(y)) return export_product(out, y);
  if (is_map(y, Scalar::add)) return export_biased(out, in[0], in[1]);
  if (is_map(y, Scalar::divide)) return export_mean(out, in[0], in[1]);
  if (const auto* op = as<Pool>(y); op != nullptr && is_float(y.dtype())) {
    const std::string pooled = export_pool(out, y);
    if (op->is_max) return pooled;
    return out.emit("Mul", {pooled, out.value(full({}, product(op->kernel), y.dtype()))});
  }
  if (const auto* op = as<BatchNorm>(y)) {
    std::vector<std::string> inputs;
    for (const Expr& x : in) inputs.push_back(out.value(x));
    return out.emit("BatchNormalization", inputs, {{"epsilon", op->epsilon}});
  }
  if (const auto* op = as<Softmax>(y)) {
    return out.emit(op->logarithm ? "LogSoftmax" : "Softmax", {out.value(in[0])},
                    {{"axis", Int{op->axis}}});
  }
  return {};
}

}  // namespace faltung::onnx
