// A mask as bits, the first element in the lowest. Each is a composite, so the reference can check
// it.
#pragma once

#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "graph/node.h"

namespace faltung {

/// From bool to a flat array of uint8.
struct PackBits {
  static Expr bit_values() { return power(2, arange(8)); }

  static std::string name() { return "pack_bits"; }
  static Type infer(Operands in) { return {DType::uint8, {ceil_div(count(in[0]), 8)}}; }
  static constexpr auto along = no_map;
  static Expr expand(Operands in) {
    const Expr filler = zeros({round_up(count(in[0]), 8) - count(in[0])}, DType::boolean);
    const Expr bits = concat({in[0].reshape({-1}), filler}).reshape({-1, 8});
    return sum(where(bits, bit_values(), 0), {.axis = 1}).astype(DType::uint8);
  }
};

struct UnpackBits {
  Extents shape;

  static std::string name() { return "unpack_bits"; }
  Type infer(Operands /*in*/) const { return {DType::boolean, to_shape(shape)}; }
  static constexpr auto along = no_map;
  Expr expand(Operands in) const {
    const Expr shifted = floor_divide(in[0].reshape({-1, 1}), PackBits::bit_values());
    const Expr bits = not_equal(shifted, 2 * floor_divide(shifted, 2)).reshape({-1});
    return bits[{Range{0, product(shape)}}].reshape(to_shape(shape));
  }
};

}  // namespace faltung
