// A scalar program on strided operands. Elementwise kernels, copies and reductions all print one.
#pragma once

#include "gpu/kernels/walk.h"
#include "passes/fused.h"

namespace faltung::gpu {

struct Formula {
  struct Load {
    Ref at;
    DType dtype;
    Extents strides;
    /// If it is a literal, its value, which is then an argument.
    Tensor literal{};
  };
  Extents shape;
  std::vector<Load> loads;
  /// As in a Region.
  std::vector<Region::Instruction> code{};
  /// The registers that it gives, as in a JointRegion. By default, the last.
  std::vector<int> results{};

  static Formula of(const Region& region, Operands in);
  static Formula compact(Ref at, DType dtype, const Extents& shape) {
    return {shape, {{at, dtype, compact_strides(shape)}}};
  }
  static Formula filled(const Tensor& scalar, const Extents& shape) {
    return {shape, {{Ref::result(), scalar.dtype(), Extents(shape.size()), scalar}}};
  }

  DType dtype() const;
  Int result_count() const { return std::max<Int>(std::ssize(results), 1); }
  /// Over its loads, and then a result with these strides.
  Walk walk(const Extents& result_strides) const;
  /// Prints it, given the offsets of its loads. Returns the names of its results.
  std::vector<std::string> print(Source& k, const Offsets& offsets) const;
};

/// Computes it at each position of an array with these strides, or of a compact one. Several
/// results go to compact arrays that follow each other.
void store(CommandList& list, const Formula& formula, Ref to, const Extents& strides);
void store(CommandList& list, const Formula& formula, Ref to);

}  // namespace faltung::gpu
