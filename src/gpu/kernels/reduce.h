// Reductions in local memory. The order of every sum depends on the sizes alone.
#pragma once

#include "gpu/kernels/formula.h"

namespace faltung::gpu {

/// How values are combined.
struct Combiner {
  /// Defines the type A, the macro NEUTRAL, and the macro COMBINE(a, b).
  std::function<void(Source&)> define;
  Int item_bytes;

  static Combiner of(Scalar op, DType dtype);
};

struct Reduction {
  Int outputs, length;
  /// Whether memory is contiguous from one output to the next, rather than along an output's terms.
  bool across;
  /// Prints the code for the number `term` of `output`, and returns its value for each result.
  std::function<std::vector<std::string>(Source&)> term;
  /// How many arrays of outputs it computes in one pass.
  Int results = 1;
};

/// Writes the outputs one after the other, for each result in turn.
void reduce(CommandList& list, const Combiner& combiner, const Reduction& reduction, Ref to);
void reduce(CommandList& list, const Reduce& op, const Formula& formula, Ref to);

}  // namespace faltung::gpu
