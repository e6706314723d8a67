// Convolutions and matrix products of 8-bit integers, with exact int32 sums.
#pragma once

#include <cmath>

#include "graph/node.h"

namespace faltung {

/// (x, w, zero, [table]): the product of x - zero and w. So padding counts as the zero point.
///
/// x is uint8. `zero` is a scalar, or for a depthwise convolution it may have an entry per channel.
/// w is int8 or int16, and has had its own zero point taken off. The table has a column for each
/// channel of the result, and the rows of Row. The result's type decides what is stored:
///
///   int32    the sums, which wrap if they overflow
///   float32  clamp(sums * scale + bias, low, high), with the bounds of this struct
///   uint8    round(clamp(sums * scale + bias, lowest, highest)) + zero, all from the table
struct IntegerProduct {
  enum Row : std::uint8_t { scale, bias, lowest, highest, zero };

  /// A Conv that gives activations, or a Matmul without flags.
  OpPtr product;
  DType dtype = DType::int32;
  double low = -HUGE_VAL;
  double high = HUGE_VAL;

  bool clamps() const { return low != -HUGE_VAL || high != HUGE_VAL; }
  /// The axis of the result along which the table runs.
  int channel_axis(int ndim) const;
  /// One row of a table, as a vector.
  static Expr row(const Expr& table, Row which);
  static Expr table(const Exprs& rows);

  std::string name() const { return product->name(); }
  std::string attributes() const;
  static std::vector<std::string> operand_names() { return {"x", "w", "zero", "table"}; }
  Type infer(Operands in) const { return {dtype, product->infer(in.first(2)).shape}; }
  static constexpr auto along = no_map;
  Expr expand(Operands in) const;
  double flops(const Node& node) const { return product->flops(node); }
};

/// w - zero for 8-bit weights: int8 if that holds it whatever w is, and otherwise int16.
Expr centred_weights(const Expr& w, const Expr& zero);

/// The int32 sums of a Conv or a Matmul, for an x of either 8-bit type and centred weights.
Expr integer_product(const OpPtr& product, const Expr& x, const Expr& zero, const Expr& w);

}  // namespace faltung
