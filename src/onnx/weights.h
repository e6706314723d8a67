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

}  // namespace faltung::onnx
