// Writing a quantised network in ONNX's QDQ form.
#pragma once

#include "quantize/rounding.h"

namespace faltung::quantizer {

/// `weights` has the layers that get 8 bits, by their nodes.
onnx::Graph to_qdq(const Network& network, const std::map<std::string, Range>& ranges,
                   const std::map<std::size_t, RoundedWeights>& weights);

}  // namespace faltung::quantizer
