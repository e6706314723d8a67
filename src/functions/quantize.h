// Linear quantisation: a real number r is held as the integer round(r / scale) + zero.
#pragma once

#include <optional>

#include "graph/node.h"

namespace faltung {

/// What Quantize and Dequantize share. Their operands are (x, scale, zero). The last two are
/// scalars, or have the rank of x and broadcast against it.
struct Scaled {
  static std::vector<std::string> operand_names() { return {"x", "scale", "zero"}; }
  static AxisMap along(Operands in, int axis);
};

/// The result has the type of the zero point. A tie goes to the even number, and NaN to the lowest.
struct Quantize {
  static std::string name() { return "quantize"; }
  static constexpr auto operand_names = Scaled::operand_names;
  static Type infer(Operands in) { return {in[2].dtype(), in[0].shape()}; }
  static constexpr auto along = Scaled::along;
  static Quantize reordered(const Axes& /*order*/) { return {}; }
  static Expr expand(Operands in);
};

/// The result has the type of the scale.
struct Dequantize {
  static std::string name() { return "dequantize"; }
  static constexpr auto operand_names = Scaled::operand_names;
  static Type infer(Operands in) { return {in[1].dtype(), in[0].shape()}; }
  static constexpr auto along = Scaled::along;
  static Dequantize reordered(const Axes& /*order*/) { return {}; }
  static Exprs gradient(const Expr& y, const Expr& g);
  static Expr expand(Operands in);
};

/// int8 to uint8 by adding 128, or the reverse. Kernels take only uint8 activations, and two of
/// these in a row cancel.
struct FlipSign {
  static std::string name() { return "flip_sign"; }
  static Type infer(Operands in);
  static constexpr auto along = same_axis;
  static Expr expand(Operands in);
};
/// A literal stays one.
Expr flip_sign(const Expr& x);
/// An 8-bit value as uint8.
inline Expr as_unsigned(const Expr& x) { return x.dtype() == DType::int8 ? flip_sign(x) : x; }

inline bool is_8_bit(DType dtype) { return dtype == DType::uint8 || dtype == DType::int8; }

/// One constant scale and zero point for a whole tensor, between float32 and uint8.
struct Quantization {
  double scale;
  Int zero;

  /// That of a Quantize or a Dequantize node, if it has one.
  static std::optional<Quantization> of(const Expr& x);
  Expr quantize(const Expr& x) const;
  Expr dequantize(const Expr& q) const;
  bool operator==(const Quantization&) const = default;
};

/// Whether x is a constant, however reshaped or transposed, whose elements all pass the test.
bool is_constant_where(const Expr& x, const std::function<bool(double)>& test);
/// Whether these scales are constants that can be multiplied and divided without leaving float32.
bool are_usual_scales(const Expr& scales);

/// The nearest whole numbers. The reference would not round x to float32 by itself, and so could
/// see two equal ways to compute a tie as lying on different sides of it.
Expr round_as_float32(const Expr& x);

/// The same Dequantize node, but its gradient passes through the Quantize behind it wherever that
/// does not saturate: the straight-through estimator.
Expr with_straight_through(const Expr& dequantized);

}  // namespace faltung
