#pragma once

#include "graph/node.h"

namespace faltung {

/// The same bits as another type of the same size. The result is never bool.
struct BitCast {
  DType dtype;

  static std::string name() { return "bit_cast"; }
  std::string attributes() const { return to_string(dtype); }
  Type infer(Operands in) const {
    if (item_size(in[0].dtype()) != item_size(dtype))
      fail("{} and {} have different sizes", in[0].dtype(), dtype);
    return {dtype, in[0].shape()};
  }
  static constexpr auto along = same_axis;
  static constexpr auto rounding = exact;
  BitCast reordered(const Axes& /*order*/) const { return *this; }
  static Exprs gradient(const Expr& /*y*/, const Expr& /*g*/) { return {Expr()}; }
  void evaluate(const Node& node, Values in, Tensor& out) const {
    const Tensor bits = in[0].astype(node.inputs[0].dtype());
    out = Tensor::view(bits.data(), dtype, bits.shape()).astype(wide_type(dtype)).copy();
  }
};

}  // namespace faltung
