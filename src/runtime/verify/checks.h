// The three checks that make up `verify` and `check_grad`. Each adds to a report, and stops at its
// first fault.
#pragma once

#include <faltung/verify.h>

#include "ops/non_finite.h"
#include "runtime/plan.h"

namespace faltung {

/// A graph, its arguments, and how it is compiled.
struct Subject {
  Graph graph;
  std::vector<Tensor> arguments;
  /// Null for the reference, which leaves nothing to compare.
  DevicePtr device;
  Math math;
  /// Rules beyond the usual ones.
  std::vector<Rule> extra_rules{};
  /// What the function itself runs, with its cached weights, if the graph is a function's.
  std::shared_ptr<const Executable> executable{};
};

/// Compares each step of the compiled graph with the reference on that step's own operands. So
/// rounding never builds up from step to step, and a near tie cannot send the two different ways.
void check_steps(const Subject& subject, Verification& report);

/// Compares the reference's values of the graph before and after the passes. If they differ, it
/// bisects the number of rewrites allowed to find the first at fault.
void check_rewrites(const Subject& subject, Verification& report);

/// How derivatives are compared with finite differences.
struct Differencing {
  int order;
  /// Moves to a random point close by, off any kink, and tests all variables in one direction.
  /// Otherwise it stays at the arguments, and tests each variable alone.
  bool nearby;
};
/// Checks the derivatives of the graph's outputs against finite differences on the reference, and
/// their compiled form with the two checks above.
void check_derivatives(const Subject& subject, const Differencing& how, Verification& report);

/// Adds to a finding which of the operations in a step makes the NaN or Inf at a flat position,
/// and in which node.
void name_origin(const Subject& subject, const Expr& step, Values operands, Int at,
                 Finding& finding);

/// Fills memory with NaN, or for an integer type with an unlikely number.
void poison(const DeviceMemory& memory, Address address, Int bytes, DType dtype);
/// Records the report's fault.
void add_fault(Verification& report, Finding finding);

}  // namespace faltung
