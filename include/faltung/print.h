// Graphs as text.
#pragma once

#include <faltung/expr.h>

#include <string>
#include <vector>

namespace FALTUNG_API faltung {

struct FormatOptions {
  /// Operands further than this from an output are left out.
  int depth = 64;
};

/// A tree, depth first from each output, with one line for each value: operation, attributes, id,
/// name and type. A value met again shows its id and is not expanded.
std::string format_graph(const std::vector<Expr>& exprs, const FormatOptions& options = {});
/// The graph in Graphviz's DOT language.
std::string to_dot(const std::vector<Expr>& exprs);

}  // namespace FALTUNG_API faltung
