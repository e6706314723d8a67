// A layer's first operand, computed for one output tile at a time.
#pragma once

#include "cpu/conv/algorithm.h"
#include "cpu/region.h"

namespace faltung::cpu {

class Prologue {
 public:
  /// Null if the layer reads its operand from memory.
  static std::shared_ptr<const Prologue> of(const Request& request);
  explicit Prologue(const Node& whole);

  Int scratch_bytes(Int elements) const {
    return bytes_for<float>(elements) + round_up(runner_.scratch_bytes(), 64);
  }

  /// The algorithm, with the scratch and the time for this added to its own.
  template <class AnyAlgorithm>
  AnyAlgorithm charged(AnyAlgorithm algorithm, const ConvGeometry& geometry) const {
    const auto elements = [=](const Dims& size) {
      return spanned_pixels(geometry, size) * geometry.in.channels;
    };
    algorithm.scratch_bytes = [=, own = algorithm.scratch_bytes,
                               more = scratch_bytes(0)](const Dims& size) {
      return bytes_for<float>(elements(size)) + more + own(size);
    };
    // Winograd's large tiles leave the cache anyway.
    const Int room = algorithm.workload.granule == Dims{1, 1, 1, 1}
                         ? l2_bytes() / 2
                         : cost::kSmallTileCopy * l2_bytes();
    algorithm.workload.fits = [=, own = algorithm.workload.fits](const Dims& size) {
      return own(size) && bytes_for<float>(elements(size)) <= room;
    };
    algorithm.workload.cycles = [=, own = algorithm.workload.cycles](const Dims& size,
                                                                     double share) {
      return own(size, share) + cost::kPrologue * static_cast<double>(elements(size));
    };
    return algorithm;
  }

  /// Computes what the output tile reads into the scratch, and makes the tile read that.
  void* compute(const Launch& launch, ConvGeometry& tile, Scratch& scratch) const;

 private:
  std::size_t first_operand_;
  RegionRunner runner_;
};

}  // namespace faltung::cpu
