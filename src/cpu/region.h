// Runs a fused region, or an epilogue's program, in whichever of two ways suits it.
#pragma once

#include "cpu/strips.h"
#include "cpu/vector_program.h"

namespace faltung::cpu {

class RegionRunner {
 public:
  explicit RegionRunner(const PlacedRegion& placed);

  Int scratch_bytes() const { return vectors_ ? 0 : strips_.scratch_bytes(); }

  /// `for_each` calls its argument with each of the Runs to compute.
  template <class F>
  void run(const Launch& launch, Address scratch, const F& for_each) const {
    if (vectors_) {
      for_each([&](Runs runs) { vectors_->run(launch, runs); });
      return;
    }
    const Strips strips(strips_, launch, Scratch(scratch.as<std::byte>()));
    for_each([&](Runs runs) {
      for (Int i = 0; i < runs.rows; ++i)
        strips.store({runs.first.first + i * runs.stride, runs.first.end + i * runs.stride});
    });
  }

 private:
  std::optional<VectorProgram> vectors_;
  Program strips_;
};

/// Whether the node's region or epilogue program, if it has one, can run with these pitches.
bool region_takes(const Node& node, const Placement& placement);

}  // namespace faltung::cpu
