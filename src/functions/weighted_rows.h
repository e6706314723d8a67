#pragma once

#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/expansion.h"

namespace faltung {

/// (table, indices, weights): y[i] = the sum over k of weights[i, k] * table[indices[i, k]], where
/// all three are matrices. With a pixel in each row, this samples an image at points that are data.
struct WeightedRows {
  /// The index of a row of zeros. A weight of 0 would not hide an Inf, and still has a gradient.
  static constexpr Int kOutside = -1;

  static std::string name() { return "weighted_rows"; }
  static std::vector<std::string> operand_names() { return {"table", "indices", "weights"}; }
  static Type infer(Operands in) { return {in[0].dtype(), {in[1].shape(0), in[0].shape(1)}}; }
  static constexpr auto along = no_map;
  static constexpr auto gradient = gradient_of_expansion;
  /// The rows of a table at indices of any shape.
  static Expr pick(const Expr& table, const Expr& indices) {
    return take(pad(table, {{0, 1}, {0, 0}}), indices, 0);
  }
  static Expr expand(Operands in) {
    return sum(pick(in[0], in[1]) * expand_dims(in[2], {2}), {.axis = 1});
  }
  static double flops(const Node& node) {
    return 2 * static_cast<double>(count(node.inputs[1]) * node.type.shape[1].value());
  }
};

}  // namespace faltung
