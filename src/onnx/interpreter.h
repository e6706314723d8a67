// Builds a model's expressions by calling the public functions, node by node.
#pragma once

#include <faltung/random.h>

#include "onnx/weights.h"

namespace faltung::onnx {

/// The values named in `wanted`, from sorted nodes. An input replaces an initializer of its name.
/// A source of random numbers turns training on.
std::vector<Expr> interpret(const std::vector<Node>& nodes, const Weights& weights,
                            const Values& inputs, const std::vector<std::string>& wanted,
                            const Random* training);

}  // namespace faltung::onnx
