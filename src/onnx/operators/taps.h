// The pixels that a sample of an image reads, and their weights.
#pragma once

#include "functions/weighted_rows.h"

namespace faltung::onnx {

/// Both have one shape, whose last axis runs over a sample's taps.
struct Taps {
  Expr index, weight;

  /// The taps in the plane, given those along one more axis of `size`. The other axes broadcast.
  Taps times(const Taps& inner, const Size& size) const {
    const Expr outer = expand_dims(index, {-1});
    const Expr next = expand_dims(inner.index, {-2});
    const Expr both =
        where(less(minimum(outer, next), 0), WeightedRows::kOutside, outer * size + next);
    Shape shape = both.shape();
    shape.pop_back();
    shape.back() = shape.back() * next.shape(-1);
    return {both.reshape(shape),
            (expand_dims(weight, {-1}) * expand_dims(inner.weight, {-2})).reshape(shape)};
  }

  /// One tap of weight 1 at each of these indices.
  static Taps at(const Expr& indices, DType dtype) {
    const Expr index = expand_dims(indices, {-1});
    return {index, ones(index.shape(), dtype)};
  }

  /// Each sample's weighted sum of the table's rows, with those on the last axis.
  Expr sums(const Expr& table) const {
    Shape shape = index.shape();
    const Size taps = std::exchange(shape.back(), 1);
    const Shape matrix{element_count(shape), taps};
    shape.back() = table.shape(1);
    return make(WeightedRows{}, {table, index.reshape(matrix), weight.reshape(matrix)})
        .reshape(shape);
  }
};

}  // namespace faltung::onnx
