// The parts of `resize`, from which ONNX's further variants are made too.
#pragma once

#include <faltung/network.h>

#include "graph/node.h"

namespace faltung {

/// Output size over input size.
struct Ratio {
  Size output, input;
};

/// The simplest fraction that rounds to the scale as a float32: 0.7 means 7/10, not 0.69999999.
Ratio to_ratio(double scale);

/// The input position of every output position, as numerator / denominator.
struct Positions {
  Expr numerator;
  Size denominator;
};

Positions locate(const Size& input, const Size& output, const Ratio& scale, Coordinates mode);

struct Resampling {
  Interpolation mode;
  Rounding rounding;
  double cubic_a = 0;
  /// Where this is below 1, the kernel widens by as much, against aliasing.
  Ratio scale{1, 1};
  /// Whether taps outside the input are left out, rather than reading its edge.
  bool inside_only = false;
};

/// (x, indices, [weights]): position o of one axis is the sum of weights[o, t] times position
/// indices[o, t] of x, over the taps t. The indices are in range. Without weights there is one tap.
struct Resample {
  int axis;
  /// What `resize` was asked for, if the scale is exactly the ratio of the two sizes. Only the
  /// export reads it.
  struct Origin {
    bool is_known = false;
    Interpolation mode{};
    Coordinates coordinates{};
    Rounding rounding{};
    double cubic_a = 0;
    bool operator==(const Origin&) const = default;
  } origin{};

  /// What one tap reads, and its weights, which broadcast against that.
  Expr tap(Operands in, Int t) const;
  Expr weights(Operands in, Int t) const;

  static std::string name() { return "resample"; }
  std::string attributes() const { return text("axis {}", axis); }
  Type infer(Operands in) const;
  AxisMap along(Operands in, int i) const { return i != axis ? first_operand(in, i) : AxisMap(); }
  Exprs gradient(const Expr& y, const Expr& g) const;
  Expr expand(Operands in) const;
};

/// (dy, indices, [weights]): the gradient of a Resample by x, whose axis has `size` positions.
struct ResampleGrad {
  int axis;
  Size size;

  static std::string name() { return "resample_grad"; }
  std::string attributes() const { return text("axis {}", axis); }
  Type infer(Operands in) const;
  AxisMap along(Operands in, int i) const { return Resample{axis}.along(in, i); }
  Exprs gradient(const Expr& dx, const Expr& g) const;
  Expr expand(Operands in) const;
};

/// The linear or the cubic kernel.
Expr tap_weight(const Expr& distance, Interpolation mode, double cubic_a);

/// x read at these positions of one axis. But for `nearest`, it must be float32 or float64.
Expr resample(const Expr& x, int axis, const Positions& at, const Resampling& filter);

}  // namespace faltung
