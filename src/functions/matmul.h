#pragma once

#include "graph/node.h"

namespace faltung {

/// NumPy's matmul around another product, which is given matrices with equal batch axes.
Expr matmul_by(const Expr& a, const Expr& b,
               const std::function<Expr(const Expr&, const Expr&)>& multiply);

}  // namespace faltung
