// Rules for functions that are made of several operations, but are one operator in ONNX. Other
// runtimes are far faster at that one. A rule guesses the function's arguments, builds it again,
// and compares.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include <numbers>

#include "functions/clip.h"
#include "functions/norm.h"
#include "functions/resize.h"
#include "graph/key.h"
#include "onnx/export/exporter.h"
#include "ops/leaves.h"
#include "ops/map.h"
#include "ops/movement.h"

namespace faltung::onnx {
namespace {

bool same_form(const Expr& a, const Expr& b) {
  if (a.is(b)) return true;
  // A number that was read back has been rounded to the type.
  if (uniform_value(a) && uniform_value(a) == uniform_value(b)) return true;
  std::array<Key, 2> keys;
  keys[0].add(a.node().op);
  keys[1].add(b.node().op);
  return keys[0] == keys[1] && std::ranges::equal(a.node().inputs, b.node().inputs, same_form);
}

/// The x of clip(x + 3, 0, 6), or else null.
Expr under_hard_gate(const Expr& y) {
  const auto* clip = as<Clip>(y);
  if (clip == nullptr || clip->low != 0 || clip->high != 6 || !is_map(operand(y), Scalar::add))
    return {};
  return uniform_value(operand(operand(y), 1)) == 3 ? operand(operand(y)) : Expr();
}

bool is_sixth(const Expr& y) {
  return is_map(y, Scalar::divide) && uniform_value(operand(y, 1)) == 6;
}

std::string export_activation(Exporter& out, const Expr& y) {
  const Exprs& in = y.node().inputs;
  const auto scalar = [&](double value) { return out.value(full({}, value)); };
  if (const auto* op = as<Clip>(y))
    return out.emit("Clip", {out.value(in[0]), scalar(op->low), scalar(op->high)});
  if (as<Where>(y) && is_map(in[2], Scalar::multiply)) {
    const std::optional<double> slope = uniform_value(operand(in[2], 1));
    if (slope && same_form(y, leaky_relu(in[1], *slope)))
      return out.emit("LeakyRelu", {out.value(in[1])}, {{"alpha", *slope}});
  }
  if (is_sixth(y)) {
    if (const Expr x = under_hard_gate(in[0]))
      return out.emit("HardSigmoid", {out.value(x)}, {{"alpha", 1.0 / 6}});
    if (is_map(in[0], Scalar::multiply) && under_hard_gate(operand(in[0], 1)).is(operand(in[0])))
      return out.emit("HardSwish", {out.value(operand(in[0]))});
  }
  if (!is_map(y, Scalar::multiply)) return {};
  if (is_sixth(in[1]) && under_hard_gate(operand(in[1])).is(in[0]))
    return out.emit("HardSwish", {out.value(in[0])});
  if (!is_map(in[1], Scalar::add) || !same_form(y, gelu(in[0]))) return {};
  // This opset has no Gelu, and this is the spelling that runtimes take for one.
  const std::string x = out.value(in[0]);
  const std::string erf = out.emit("Erf", {out.emit("Div", {x, scalar(std::numbers::sqrt2)})});
  return out.emit("Mul", {out.emit("Mul", {x, out.emit("Add", {erf, scalar(1)})}), scalar(0.5)});
}

/// (x - mean) * (1 / sqrt(variance + epsilon)), over whichever axes.
struct Normalizing {
  Expr x, mean;
  double epsilon = 0;
};

Normalizing guess_normalizing(const Expr& y) {
  if (!is_map(y, Scalar::multiply) || !is_map(operand(y), Scalar::subtract)) return {};
  const Expr factor = as<Broadcast>(operand(y, 1)) ? operand(operand(y, 1)) : operand(y, 1);
  if (!is_map(factor, Scalar::divide) || !is_map(operand(factor, 1), Scalar::sqrt)) return {};
  const Expr& shifted = operand(operand(factor, 1));
  const auto epsilon =
      is_map(shifted, Scalar::add) ? uniform_value(operand(shifted, 1)) : std::nullopt;
  if (!epsilon) return {};
  return {operand(operand(y)), operand(operand(y), 1), *epsilon};
}

bool is_group_norm(const Expr& y, const Normalizing& guess, const Size& groups) {
  const Expr& x = guess.x;
  return x && x.ndim() > 2 && x.shape(1).known() && groups.known() && groups != 0 &&
         x.shape(1).value() % groups.value() == 0 &&
         same_form(y, group_norm(x, groups, {}, {}, {guess.epsilon}));
}

std::string instance_norm(Exporter& out, const Expr& x, const Expr& scale, const Expr& bias,
                          double epsilon) {
  return out.emit("InstanceNormalization", {out.value(x), out.value(scale), out.value(bias)},
                  {{"epsilon", epsilon}});
}

/// An instance norm with its scale and bias.
std::string export_scaled_norm(Exporter& out, const Expr& y) {
  if (!is_map(y, Scalar::add) || !is_map(operand(y), Scalar::multiply) || y.ndim() < 3) return {};
  const Expr& plain = operand(operand(y));
  const Normalizing guess = guess_normalizing(plain);
  const Expr scale = channel_values(operand(operand(y), 1));
  const Expr bias = channel_values(operand(y, 1));
  if (!scale || !bias || !is_group_norm(plain, guess, y.shape(1))) return {};
  return instance_norm(out, guess.x, scale, bias, guess.epsilon);
}

std::string export_norm(Exporter& out, const Expr& y) {
  const Exprs& in = y.node().inputs;
  if (const auto* op = as<LayerNorm>(y)) {
    return out.emit("LayerNormalization", {out.value(in[0]), out.value(in[1]), out.value(in[2])},
                    {{"epsilon", op->epsilon}});
  }
  const Normalizing guess = guess_normalizing(y);
  if (!guess.x || y.ndim() < 2) return export_scaled_norm(out, y);
  const auto plain_norm = [&](const Expr& x) {
    return instance_norm(out, x, ones({x.shape(1)}), zeros({x.shape(1)}), guess.epsilon);
  };
  if (is_group_norm(y, guess, y.shape(1))) return plain_norm(guess.x);

  // The means of the groups are (N, groups, 1) before they are spread over the channels.
  Expr means = guess.mean;
  while (as<Broadcast>(means) || as<Reshape>(means)) means = Expr(operand(means));
  if (means.ndim() == 3 && is_group_norm(y, guess, means.shape(1))) {
    const Size members =
        floor_divide(element_count({y.shape().begin() + 1, y.shape().end()}), means.shape(1));
    const std::string grouped = plain_norm(guess.x.reshape({y.shape(0), means.shape(1), members}));
    return out.emit("Reshape", {grouped, out.sizes(y.shape())}, {{"allowzero", Int{1}}});
  }
  for (int axis = 0; axis + 1 < y.ndim(); ++axis) {
    if (!same_form(y, layer_norm(guess.x, {}, {}, {axis, guess.epsilon}))) continue;
    const Expr scale = ones({y.shape().begin() + axis, y.shape().end()});
    return out.emit("LayerNormalization", {out.value(guess.x), out.value(scale)},
                    {{"axis", Int{axis}}, {"epsilon", guess.epsilon}});
  }
  return {};
}

/// The whole number by which `to` is larger, if it provably is one.
std::optional<Int> whole_scale(const Size& from, const Size& to) {
  constexpr Int kLargest = 64;
  for (Int scale = 1; scale <= kLargest; ++scale) {
    if (from * scale == to) return scale;
  }
  return {};
}

std::string export_resize(Exporter& out, const Expr& y) {
  const Resample::Origin how = as<Resample>(y)->origin;
  // Runtimes take only the spatial axes, and cubic ones only in two dimensions.
  if (!how.is_known || y.ndim() < 3 || y.ndim() > 5 ||
      (how.mode == Interpolation::cubic && y.ndim() != 4))
    return {};
  Expr x = y;
  for (int axis = 2;
       as<Resample>(x) && as<Resample>(x)->origin == how && as<Resample>(x)->axis >= axis;
       x = Expr(operand(x)))
    axis = as<Resample>(x)->axis + 1;
  if (x.is(y)) return {};

  std::vector<float> scales;
  for (int axis = 0; axis < y.ndim(); ++axis) {
    if (const auto scale = whole_scale(x.shape(axis), y.shape(axis)))
      scales.push_back(static_cast<float>(*scale));
  }
  const bool is_whole = std::ssize(scales) == y.ndim();
  // They compute positions in floats, so at a tie they may pick the other neighbour.
  if (how.mode == Interpolation::nearest &&
      (!is_whole || how.coordinates == Coordinates::align_corners))
    return {};

  const auto name = [](auto value, const std::vector<std::string>& names) {
    return names[static_cast<std::size_t>(value)];
  };
  Attributes attributes = {{"mode", name(how.mode, {"nearest", "linear", "cubic"})},
                           {"coordinate_transformation_mode",
                            name(how.coordinates, {"half_pixel", "asymmetric", "align_corners"})}};
  if (how.mode == Interpolation::nearest)
    attributes["nearest_mode"] =
        name(how.rounding, {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  if (how.mode == Interpolation::cubic) attributes["cubic_coeff_a"] = how.cubic_a;
  std::vector<std::string> inputs = {
      out.value(x), "", is_whole ? out.constant(Tensor::from(scales, {y.ndim()})) : ""};
  if (!is_whole) inputs.push_back(out.sizes(y.shape()));
  return out.emit("Resize", inputs, attributes);
}

}  // namespace

std::string export_composite(Exporter& out, const Expr& y) {
  // For other types, runtimes lack many of these operators.
  if (y.dtype() != DType::float32) return {};
  if (as<Resample>(y)) return export_resize(out, y);
  const std::string activation = export_activation(out, y);
  return activation.empty() ? export_norm(out, y) : activation;
}

}  // namespace faltung::onnx
