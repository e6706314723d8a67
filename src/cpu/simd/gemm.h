// The matrix product that every convolution and matmul comes down to. A new GEMM kernel is a struct
// in gemm.cc and an entry of GemmConfigs, which the tests and the benchmark then run too.
#pragma once

#include <tuple>

#include "cpu/simd/output.h"
#include "graph/element.h"

namespace faltung::simd {

/// C = A B. A row of A comes in segments that may lie anywhere, such as the pixels under the taps
/// of a filter: element k of segment s of row i is a[s * rows + i][a_offset + k * a_step].
///
/// B is packed in panels of `panel_width` columns, one after the other, each of segments * depth
/// rows. The last panel is only as wide as its columns need, in whole vectors.
template <class A, class B = A, class C = A>
struct Gemm {
  Int rows, columns, segments, depth;
  const A* const* a;
  Int a_offset = 0;
  Int a_step = 1;
  const B* b;
  Output<C> c;
  /// If given, `a` lists only the rows, and their segment s starts shifts[s] further on.
  const Int* shifts = nullptr;
  /// What each column of a packed B is multiplied by.
  const C* scales = nullptr;
  /// Whether the rows of A follow each other in memory, and may not be in the cache yet.
  bool streams_a = false;
};

/// The most that one call of a micro-kernel holds in registers.
struct TileSize {
  /// The elements of C in a vector.
  Int lanes;
  Int tile_rows, panel_width;
};

/// The GEMM for one combination of types, on the instruction set in use.
template <class A, class B = A, class C = A>
struct GemmConfig : TileSize {
  const char* name;
  /// Turns compact rows of a panel into B, with each column divided by its scale. Null if B is C,
  /// whose panels are read as they are.
  void (*pack)(const C* from, const C* scales, B* to, Int rows, Int columns);
  void (*gemm)(const Gemm<A, B, C>&);
};

using GemmConfigs = std::tuple<GemmConfig<float>, GemmConfig<double>, GemmConfig<float, Half>>;
GemmConfigs gemm_configs();

template <class A, class B = A, class C = A>
GemmConfig<A, B, C> gemm_config() {
  return std::get<GemmConfig<A, B, C>>(gemm_configs());
}

}  // namespace faltung::simd
