// Packing the right operand of a product into the panels that the GEMM micro-kernel reads.
#pragma once

#include <algorithm>

#include "cpu/copy.h"
#include "cpu/simd/kernels.h"

namespace faltung::cpu {

/// One panel of a matrix: its first column, its columns, and its width in whole vectors.
struct Panel {
  Int first, columns, width;
};

inline Panel panel_at(const simd::TileSize& simd, Int first, Int all_columns) {
  const Int columns = std::min(simd.panel_width, all_columns - first);
  return {first, columns, round_up(columns, simd.lanes)};
}

/// Fills `rows` rows of a panel from a matrix with these strides. `matrix` points at column 0.
template <class T>
void fill_panel(const Panel& panel, const T* matrix, Int rows, Int row_stride, Int column_stride,
                T* to) {
  if (panel.columns < panel.width) std::fill_n(to, rows * panel.width, T{0});
  copy_matrix(matrix + panel.first * column_stride, to, {rows, row_stride, panel.width},
              {panel.columns, column_stride, 1});
}

}  // namespace faltung::cpu
