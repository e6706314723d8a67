// Rounding a layer's weights by their effect on its output.
#pragma once

#include "quantize/ranges.h"

namespace faltung::quantizer {

struct RoundedWeights {
  /// int8, in the shape of Layer::weights, with a scale for each output.
  Tensor values;
  std::vector<float> scales;
  /// For each output, the mean square of the error that the rounding adds to it.
  std::vector<double> errors;
};

/// To whole numbers from -limit to limit, for an input with this range. The weights are rounded one
/// after the other, and each one's error is made up for by those whose inputs tend to move with its
/// own (Frantar and others, "GPTQ", 2022).
RoundedWeights round_weights(const Layer& layer, const LayerStatistics& stats, const Range& input,
                             int limit);

}  // namespace faltung::quantizer
