// Turning a file's stored tensors into parameters and constants, once, for all plans to share.
#pragma once

#include "onnx/value.h"

namespace faltung::onnx {

struct Weights {
  Values values;
  std::map<std::string, Parameter> parameters;
  std::map<std::string, Parameter> statistics;
  /// The constants that Constant nodes gave. As initializers, some would count as parameters.
  Names from_nodes;
  /// For each value that is a copy of another, the initializer or Constant that it started as.
  std::map<std::string, std::string> origins;
};

/// Takes from a sorted graph its initializers, its Constant nodes, and each Identity of those.
Weights take_weights(Graph& graph);

/// Integers cannot take small steps. So this gives the stored weight that a DequantizeLinear reads
/// a parameter of floats, from which it is then computed. It does nothing unless that is exact.
void add_master_weight(const Node& dequantize, Weights& weights);

}  // namespace faltung::onnx
