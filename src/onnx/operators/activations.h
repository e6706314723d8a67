// The activations that recurrent operators can name.
#pragma once

#include "onnx/call.h"

namespace faltung::onnx {

using Activation = std::function<Expr(const Expr&)>;
/// Gives the value of "alpha" or "beta", or else the default that it is passed.
using Coefficient = std::function<double(const std::string& name, double otherwise)>;

/// GELU, approximated with tanh.
Expr tanh_gelu(const Expr& x);

/// Asks only for the coefficients that the activation has. A ModelError if there is none such.
Activation activation(const std::string& name, const Coefficient& coefficient);

}  // namespace faltung::onnx
