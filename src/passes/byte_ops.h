// The steps between integer products that read uint8 values. Each is a composite, so the reference
// can check it.
#pragma once

#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/promote.h"
#include "functions/quantize.h"
#include "ops/map.h"
#include "ops/reduce.h"

namespace faltung {

/// (x, table): any function of one uint8 value, as a table of 256.
struct Lookup {
  static std::string name() { return "lookup"; }
  static Type infer(Operands in) { return type_of(in[0]); }
  static constexpr auto along = first_operand;
  static Expr expand(Operands in) { return take(in[1], in[0].astype(DType::int64)); }
};

/// (a, b): quantize(clamp(dequantize(a) op dequantize(b))), where b repeats along its axes of size
/// 1. The operation is add, subtract or multiply.
struct ByteMap {
  Scalar op;
  Quantization a, b, y;
  double low, high;

  std::string name() const { return std::string(rule(op).name); }
  static Type infer(Operands in) { return type_of(in[0]); }
  static constexpr auto along = no_map;
  ByteMap reordered(const Axes& /*order*/) const { return *this; }
  Expr expand(Operands in) const {
    const Expr other = stretch(b.dequantize(in[1]), in[0].shape());
    return y.quantize(minimum(maximum(make(Map{op}, {a.dequantize(in[0]), other}), low), high));
  }
};

/// The float32 sum of dequantised values over neighbouring axes, which keep a size of 1.
struct ByteSum {
  Axes axes;
  Quantization x;

  static std::string name() { return "sum"; }
  std::string attributes() const { return Reduce{Scalar::add, axes}.attributes(); }
  Type infer(Operands in) const {
    return {DType::float32, Reduce{Scalar::add, axes}.infer(in).shape};
  }
  static constexpr auto along = no_map;
  ByteSum reordered(const Axes& order) const { return {moved(axes, order), x}; }
  Expr expand(Operands in) const {
    const Expr sums = make(Reduce{Scalar::add, axes}, {in[0].astype(DType::int32) - x.zero});
    return sums.astype(DType::float32) * x.scale;
  }
};

}  // namespace faltung
