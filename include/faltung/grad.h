// Derivatives. Each is an ordinary expression, so it can be differentiated again. Computing
// one also makes the updates that the forward pass would, such as those of running statistics.
#pragma once

#include <faltung/expr.h>

#include <vector>

namespace FALTUNG_API faltung {

/// The gradient of a scalar with respect to each of `wrt`, which may be any float expressions.
/// It is zeros for an input or a parameter that the scalar does not depend on. Any other value
/// that is no part of the scalar's graph is an Error, as it is for `vjp` and `jvp`.
std::vector<Expr> grad(const Expr& scalar, const std::vector<Expr>& wrt);

/// Whether a gradient of y can reach any of `wrt`, with no stop_gradient or integer in its way.
bool has_grad(const Expr& y, const std::vector<Expr>& wrt);

/// Reverse mode: for each of `wrt`, the gradient of the sum of outputs times cotangents.
std::vector<Expr> vjp(const std::vector<Expr>& outputs, const std::vector<Expr>& wrt,
                      const std::vector<Expr>& cotangents);

/// Forward mode: for each output, its derivative as `wrt` moves along the tangents.
std::vector<Expr> jvp(const std::vector<Expr>& outputs, const std::vector<Expr>& wrt,
                      const std::vector<Expr>& tangents);

/// x, as a value that derivatives treat as a constant.
Expr stop_gradient(const Expr& x);

}  // namespace FALTUNG_API faltung
