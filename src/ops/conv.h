// The three convolutions. Each is linear in both operands, and they are each other's gradients.
#pragma once

#include "ops/window.h"

namespace faltung {

/// Which of x, w and y the convolution computes from the other two.
enum class ConvPass : std::uint8_t {
  forward,      ///< (x, w) gives y
  input_grad,   ///< (dy, w) gives dx
  weight_grad,  ///< (x, dy) gives dw
};

/// The sizes of all three tensors. w is always (y.channels, x.channels / groups, kernel...).
struct ConvSizes {
  Activation x, y;
  Shape kernel;
};

struct Conv {
  ConvPass pass;
  Window window;
  Size groups;
  bool flip;
  Algorithm algorithm;
  /// For the two gradients, the result's spatial sizes, which the operands do not fix.
  Shape result_size{};
  Layouts layouts{};

  std::string name() const;
  std::string attributes() const;
  std::vector<std::string> operand_names() const;
  Type infer(Operands in) const;
  AxisMap along(Operands in, int axis) const;
  static constexpr auto rounding = long_sums;
  Exprs gradient(const Expr& y, const Expr& g) const;
  void evaluate(const Node& node, Values in, Tensor& out) const;
  double flops(const Node& node) const;

  /// One group for each of these channels, whose number may be unknown or 0. Returns the second
  /// size of w.
  Size make_depthwise(const Size& channels) {
    groups = maximum(channels, 1);
    return minimum(channels, 1);
  }

  /// A ShapeError if the operands do not fit each other.
  ConvSizes sizes(Operands in) const;
  /// The layout of an activation operand, and of a result that is an activation.
  Channels& operand_layout(std::size_t i);
  Channels& result_layout() { return pass == ConvPass::forward ? layouts.y : layouts.x; }
};

}  // namespace faltung
