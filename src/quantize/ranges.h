// Choosing which values get 8 bits, and their scales.
#pragma once

#include "quantize/calibrate.h"

namespace faltung::quantizer {

/// How one value is quantised.
struct Range {
  float scale = 1;
  int zero = 0;
  double cost = 0;
  /// If not empty, each channel is first multiplied by its factor, which evens out their ranges.
  /// The layers that read it divide their weights by the same.
  std::vector<float> factors{};
  /// The layer whose weights take in the factors, if one can. Otherwise a Mul node applies them.
  const Layer* scaled_by = nullptr;
  /// The nodes that read the quantised value. Any other reads the floats.
  std::vector<std::size_t> readers{};
};

/// The values that get a QuantizeLinear, if the layers of these names stay in float.
std::map<std::string, Range> choose_ranges(const Network& network, const Calibration& calibration,
                                           const Names& in_float);

}  // namespace faltung::quantizer
