// Micro-kernels that normalise rows or columns: softmax, which attention uses too, and the norms.
#pragma once

#include "graph/indexing.h"

namespace faltung::simd {

struct SoftmaxKernels {
  /// Of `count` elements that lie side by side.
  void (*row)(const float* x, float* y, Int count);
  /// Of each column of a matrix.
  void (*columns)(const float* x, float* y, Int rows, Int pitch, Int columns);

  // These take compact matrices whose rows are whole vectors.

  /// Takes more rows into a running softmax of each column. It raises `top` to their maximum,
  /// replaces each x by exp(x - top), and adds those to `total`. `shrink` gets the factor by which
  /// the new top shrinks the earlier weights.
  void (*step)(float* x, Int rows, Int columns, float* top, float* total, float* shrink);
  void (*scale_columns)(float* x, Int rows, Int columns, const float* factors);
  /// Turns the gradient of p, the softmax of each column, into that of its argument.
  void (*gradient)(const float* p, float* g, Int rows, Int columns);
};
SoftmaxKernels softmax_kernels();

struct NormKernels {
  /// y = (x - mean) / sqrt(variance + epsilon) * scale + bias, for each row of a compact matrix.
  void (*normalize)(const float* x, const float* scale, const float* bias, float epsilon, float* y,
                    Int rows, Int columns);
  /// Its gradient for x. dx may be dy.
  void (*normalize_grad)(const float* x, const float* scale, const float* dy, float epsilon,
                         float* dx, Int rows, Int columns);
  /// For each column of a matrix, its sum and the sum of its squared distances from its mean. They
  /// are joined with those of `earlier` rows, which the results then hold at the start.
  void (*moments)(const float* x, Int rows, Int pitch, Int columns, Int earlier, float* sums,
                  float* squares);
};
NormKernels norm_kernels();

}  // namespace faltung::simd
