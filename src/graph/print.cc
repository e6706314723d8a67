#include <faltung/print.h>

#include "graph/walk.h"

namespace faltung {
namespace {

/// A name may come from a file, so it gets no say in the text around it.
std::string escaped(std::string_view raw) {
  std::string result;
  for (const char c : raw) {
    if (c == '"' || c == '\\') result += '\\';
    result += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
  }
  return result;
}

std::string operation(const Expr& x) {
  const std::string attributes = x.node().op->attributes();
  return x.node().op->name() + (attributes.empty() ? "" : text("{{{}}}", attributes));
}

}  // namespace

std::string format_graph(const std::vector<Expr>& exprs, const FormatOptions& options) {
  if (options.depth < 0) fail("format_graph: depth is {}; it cannot be negative", options.depth);
  NodeMap<std::size_t> ids;
  NodeSet expanded;
  std::vector<std::pair<Expr, int>> stack;
  const auto push = [&](const Exprs& values, int depth) {
    for (std::size_t i = values.size(); i-- > 0;) stack.emplace_back(values[i], depth);
  };
  std::string result;
  push(exprs, 0);
  while (!stack.empty()) {
    const auto [x, depth] = std::move(stack.back());
    stack.pop_back();
    const std::size_t id = ids.emplace(&x.node(), ids.size()).first;
    result.append(2 * static_cast<std::size_t>(depth), ' ');
    if (expanded.contains(&x.node())) {
      result += text("%{}\n", id);
      continue;
    }
    const std::string name = x.name().empty() ? "" : text(" \"{}\"", escaped(x.name()));
    const bool cut = depth == options.depth && !x.node().inputs.empty();
    result += text("{} %{}{}: {}{}\n", operation(x), id, name, x, cut ? " ..." : "");
    if (cut) continue;
    expanded.insert(&x.node());
    push(x.node().inputs, depth + 1);
  }
  return result;
}

std::string to_dot(const std::vector<Expr>& exprs) {
  std::string result = "digraph faltung {\n  node [shape=box, fontname=\"monospace\"];\n";
  NodeMap<std::size_t> ids;
  for (const Expr& x : topological_order(exprs)) {
    const std::size_t id = ids.emplace(&x.node(), ids.size()).first;
    const std::string name = x.name().empty() ? "" : escaped(x.name()) + "\\n";
    result += text("  n{} [label=\"{}{}\\n{}\"{}];\n", id, name, escaped(operation(x)),
                   escaped(to_string(x)), x.node().inputs.empty() ? ", style=rounded" : "");
    for (const std::size_t from : lookup(ids, x.node().inputs)) {
      result += text("  n{} -> n{};\n", from, id);
    }
  }
  for (const std::size_t id : lookup(ids, exprs)) result += text("  n{} [peripheries=2];\n", id);
  return result + "}\n";
}

}  // namespace faltung
