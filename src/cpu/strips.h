// Runs a region of any types and strides: a strip of elements at a time goes through one
// precompiled loop after another, without leaving the L1 cache.
#pragma once

#include "cpu/kernels.h"
#include "cpu/placed_region.h"

namespace faltung::cpu {

// 2 kB of floats: long enough to hide a call, short enough for a dozen registers in L1.
constexpr Int kStrip = 512;

/// A region, ready to run.
struct Program {
  struct Load : PlacedRegion::Access {
    Int item;
    /// Whether the operand lies like the result.
    bool contiguous;
    /// Otherwise, after how many elements it repeats, if that is at most a strip; else 0.
    Int period;
  };
  struct Instruction {
    /// Null for a cast.
    simd::Loop loop;
    DType from, to;
    std::array<int, 3> arguments;
    /// Where its value goes, if that is a result.
    std::optional<PlacedRegion::Access> result{};
  };

  Extents shape;
  std::vector<Load> loads;
  std::vector<Instruction> code;
  /// The strip of scratch that holds each register.
  std::vector<int> slots;
  int slot_count = 0;
  /// The last result, if any is stored.
  std::optional<PlacedRegion::Access> result{};

  /// The results must be compact.
  static Program of(const PlacedRegion& placed);
  Int scratch_bytes() const;
};

/// One thread's run of a program.
class Strips {
 public:
  Strips(const Program& program, const Launch& launch, Scratch scratch);

  /// Computes up to kStrip elements from flat position `first` on, and returns the last register.
  const std::byte* compute(Int first, Int count) const;
  /// Computes a run of the results into the launch's memory.
  void store(Run run) const;

 private:
  std::byte* slot(std::size_t reg) const;
  const std::byte* fetch(std::size_t operand, Int first, Int count) const;

  const Program& program_;
  const Launch& launch_;
  const void** registers_;
  std::byte* slots_;
};

}  // namespace faltung::cpu
