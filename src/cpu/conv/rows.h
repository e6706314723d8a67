// A geometry as rows along its outermost spatial axis, for running it in bands. Runs count the
// elements of compact channels-last arrays.
#pragma once

#include "cpu/conv/geometry.h"
#include "runtime/device.h"

namespace faltung::cpu {

class Rows {
 public:
  /// Output tiles start at multiples of the granule.
  Rows(const ConvGeometry& geometry, const Dims& granule);

  Run cover(Run wanted) const;
  Run reads(Run run) const;
  /// Calls f(origin, size) for output tiles of at most `largest` that make up the run.
  void for_each_output_tile(Run run, const Dims& largest,
                            const std::function<void(const Dims&, const Dims&)>& f) const;

 private:
  ConvGeometry geometry_;
  Dims granule_;
  int axis_ = kDepth;
  /// The rows of one image of the output, and the elements of each.
  Int rows_, length_;
};

}  // namespace faltung::cpu
