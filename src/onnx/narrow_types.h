// ONNX's element types of fewer than 8 bits, and its floats of 8. No kernel computes with them: a
// value of one is held in a wider type, which has all its values.
#pragma once

#include <faltung/expr.h>

#include <string_view>

#include "graph/indexing.h"

namespace faltung::onnx {

struct NarrowType {
  enum class Kind : std::uint8_t {
    signed_integer,
    unsigned_integer,
    finite,         ///< a float whose codes are all numbers
    no_infinity,    ///< its largest code is NaN
    unsigned_zero,  ///< NaN has the code of -0, and there is no Inf
    ieee,
    power_of_two,
  };

  Int number;
  Kind kind;
  int bits;
  int mantissa = 0, bias = 0;

  /// Null if ONNX's type of this number is not narrow.
  static const NarrowType* find(Int number);

  DType wide() const;
  double value(unsigned code) const;
  double lowest() const;
  double highest() const;

  /// The bytes that so many elements take, with the first in the lowest bits.
  Int packed_bytes(Int count) const { return ceil_div(count * bits, 8); }
  /// `bytes` has a code every `stride` bits.
  Tensor unpack(const Tensor& bytes, int stride, const Extents& shape) const;
  Tensor pack(const Tensor& values) const;

  /// The nearest values, in the wide type. Integers wrap. `mode` is Cast's "round_mode".
  Expr round(const Expr& x, bool saturate, std::string_view mode = "up") const;
};

}  // namespace faltung::onnx
