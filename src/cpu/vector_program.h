// A region of float32, compiled for the vector machine.
#pragma once

#include "cpu/kernels.h"
#include "cpu/placed_region.h"
#include "cpu/simd/vector_machine.h"

namespace faltung::cpu {

/// Elements of a flat array: `rows` runs like the first, which start `stride` apart.
struct Runs {
  Run first;
  Int rows = 1, stride = 0;
};

class VectorProgram {
 public:
  /// Nothing if the region needs another type, or reads some operand across its rows.
  static std::optional<VectorProgram> of(const PlacedRegion& placed);

  /// Whether its rows are long enough to fill most of each vector.
  bool fills_vectors() const;
  void run(const Launch& launch, Runs runs) const;

 private:
  void run_flat(const Launch& launch, Run run) const;
  /// For a matrix whose rows lie `step` apart on `axis` of the shape.
  void run_matrix(const Launch& launch, Run first, Int rows, std::size_t axis, Int step) const;

  Extents shape_;
  bool streams_ = false;
  /// The loads, and then the results.
  std::vector<PlacedRegion::Access> arrays_;
  std::vector<simd::VectorOp> code_;
  simd::VectorMachine machine_ = simd::vector_machine();
};

}  // namespace faltung::cpu
