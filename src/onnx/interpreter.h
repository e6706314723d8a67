// Builds a model's expressions by calling the public functions, node by node.
#pragma once

#include <faltung/random.h>

#include "onnx/weights.h"

namespace faltung::onnx {

/// The values named in `wanted`, from sorted nodes. An input replaces an initializer of its name.
std::vector<Expr> interpret(const std::vector<Node>& nodes, const Weights& weights,
                            const Values& inputs, const std::vector<std::string>& wanted,
                            const Random& random, bool training);

}  // namespace faltung::onnx
