// What goes before and after a driver's matrix product, which takes only compact, padded matrices.
#pragma once

#include "gpu/source.h"
#include "passes/fused.h"

namespace faltung::gpu {

/// An index that runs over two axes: i is at (i / inner) * outer_step + (i % inner) * inner_step.
struct Line {
  Int inner, inner_step;
  Int outer = 1, outer_step = 0;

  Int size() const { return outer * inner; }
};

/// Equal matrices, as they lie in memory.
struct Matrices {
  Ref at;
  DType dtype;
  Int batch, batch_step;
  Line rows, columns;

  /// Compact ones of (rows, columns), which may be stored transposed.
  static Matrices compact(Ref at, DType dtype, Int batch, Int rows, Int columns, bool transposed);
};

/// Copies them into compact matrices of (rows, columns), with zeros beyond their own size.
void pack(CommandList& list, const Matrices& from, Ref to, Int rows, Int columns);

/// The product with its sizes rounded up to what the target takes.
Gemm padded(const Target& target, Gemm gemm);
/// Adds a product of padded sizes. Operands are transposed first if the target needs that.
void multiply(CommandList& list, Gemm gemm, Ref a, Ref b, Ref c);

/// Whether it leaves a product as it is.
bool is_plain(const WithEpilogue& fused);
/// Declares STORE(at, channel, value), which puts a value of the type T in the result, after the
/// epilogue.
void declare_store(Source& k, const WithEpilogue& fused, DType dtype);

/// The rows from `first` on of a product, in compact matrices of (height, width).
struct Block {
  Ref at;
  Int first, height, width;
};
/// Stores a block, after the epilogue, in its place among the matrices of the result. The channel
/// of a column grows by `channel_step` from each matrix to the next.
void store(CommandList& list, const Block& block, const Matrices& result, const WithEpilogue& fused,
           Int channel_step);

}  // namespace faltung::gpu
