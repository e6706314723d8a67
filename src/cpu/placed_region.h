// A region, with where its operands and results really lie: some are inside concatenations.
#pragma once

#include "passes/fused.h"
#include "runtime/device.h"

namespace faltung::cpu {

struct PlacedRegion {
  struct Access {
    /// As an operand: the launch's result.
    static constexpr int kResult = -1;

    int operand;
    DType dtype;
    Int offset;
    Extents strides;
    /// Which of the results it is.
    int part = 0;

    Address address(const Launch& launch) const {
      if (operand == kResult && !launch.parts.empty()) return launch.parts[part];
      return (operand == kResult ? launch.out : launch.in[operand]) + offset * item_size(dtype);
    }
  };

  /// At least two axes, and as few as the strides allow.
  Extents shape;
  std::vector<Access> loads;
  std::vector<Region::Instruction> code;
  /// The registers that are stored, and where.
  std::vector<int> results;
  std::vector<Access> stores;
  /// Whether the results are added to the stores, which each hold one row of sums.
  bool sums = false;

  /// The region of a node, or the program in its epilogue. Nothing if it has none, or if the rows
  /// of a pitched operand or result are not rows of the region. Missing pitches are 0.
  static std::optional<PlacedRegion> of(const Node& node, const Placement& placement);
};

}  // namespace faltung::cpu
