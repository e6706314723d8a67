// A step that is repeated along sequences, as in a recurrent layer. It is compiled once, however
// long they are.
#pragma once

#include <functional>

#include "graph/node.h"

namespace faltung {

/// (states..., sequences..., shared...). Each iteration calls the body with the states, one item
/// from the first axis of each sequence, and the shared values. The body gives the next states and
/// then any outputs, all of one float type. The result is flat: the last states, and then each
/// output of all iterations, in the order of the sequences.
struct Loop {
  /// It must take every size from its operands, as nothing binds the sizes that it holds.
  using Body = std::function<Exprs(Operands)>;

  std::shared_ptr<const Body> body;
  std::size_t states, sequences;
  bool reverse = false;

  /// The last states and the stacked outputs, in their own shapes.
  Exprs operator()(const Exprs& in) const;
  const Size& length(Operands in) const { return in[states].shape(0); }
  /// Inputs that stand for the body's operands.
  Exprs body_inputs(Operands in) const;

  static std::string name() { return "loop"; }
  std::string attributes() const { return reverse ? "reverse" : ""; }
  Type infer(Operands in) const;
  static constexpr auto along = no_map;
  Exprs gradient(const Expr& y, const Expr& g) const;
  Expr expand(Operands in) const;
  double flops(const Node& node) const;
};

}  // namespace faltung
