// A model's graph, kept from one input size to the next, so that a new size costs neither the
// import nor the first half of the passes. graph/size_trace.h says when it may serve another size.
#pragma once

#include "passes/rewrite.h"
#include "runtime/executable.h"

namespace faltung {

/// A graph as it was built, and after with_layers_optimized.
struct HalfCompiled {
  Graph original, optimized;
  Trace rewrites;
};

class TracedGraph {
 public:
  using Compile = std::function<std::optional<HalfCompiled>(const Exprs& inputs)>;

  /// Calls `compile` on inputs like the `bound` ones, with each size traced that the `declared`
  /// ones leave open.
  TracedGraph(const Exprs& declared, const Exprs& bound, const Compile& compile);

  /// The same graphs on other inputs. Nothing if they would have come out differently, or if
  /// `compile` gave none.
  std::optional<HalfCompiled> on(const Exprs& bound) const;

 private:
  void find_dependents();

  SizeTrace trace_;
  Exprs inputs_;
  std::optional<HalfCompiled> graphs_;
  /// The nodes that depend on an input or a traced size, operands first, and whether the operation
  /// itself holds such a size.
  std::vector<std::pair<Expr, bool>> dependents_;
};

}  // namespace faltung
