#pragma once

#include <cmath>

#include "functions/expansion.h"

namespace faltung {

/// (q, k, v, scale, [mask], biases...): softmax(scores) v, where the scores are
/// where(mask, q * scale k' + biases, fill). The scale is a scalar. The other operands have the
/// same leading axes, and the mask and the biases have the shape of the scores.
struct Attention {
  /// Which queries give zeros, where the softmax gives NaN.
  enum class Zeros : std::uint8_t {
    none,
    if_no_key,  ///< those whose scores are all -Inf
    if_nan,     ///< also those with a score of NaN or Inf
  };
  static constexpr std::size_t kScale = 3, kMask = 4;

  bool causal = false;
  bool has_mask = false;
  double fill = -HUGE_VAL;
  Zeros zeros = Zeros::none;

  std::size_t first_bias() const { return has_mask ? kMask + 1 : kMask; }
  /// The softmax of the scores, for operands that may be those of the queries from `first` on.
  Expr weights(Operands in, Int first = 0) const;

  static std::string name() { return "attention"; }
  std::string attributes() const;
  static std::vector<std::string> operand_names() { return {"q", "k", "v", "scale"}; }
  static Type infer(Operands in);
  static AxisMap along(Operands in, int axis);
  Exprs gradient(const Expr& y, const Expr& g) const;
  Expr expand(Operands in) const;
  /// The same, with the scores of only so many queries at a time.
  Expr in_blocks(Operands in, Int queries) const;
  static double flops(const Node& node);
};

/// (an attention's operands, dy): the gradients of q, k and v, one after the other in a flat array.
struct AttentionGrad {
  Attention attention;

  static std::string name() { return "attention_grad"; }
  std::string attributes() const { return attention.attributes(); }
  static Type infer(Operands in) {
    return {in[0].dtype(), {elements(in[0]) + elements(in[1]) + elements(in[2])}};
  }
  static constexpr auto along = no_map;
  static constexpr auto gradient = gradient_of_expansion;
  Expr expand(Operands in) const;
  Expr in_blocks(Operands in, Int queries) const;
  static double flops(const Node& node);
};

}  // namespace faltung
