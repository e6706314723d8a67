// Functions whose graph depends on data, as when a count decides a shape. The builder asks for each
// value that it needs. Everything up to there then runs, as one stage, and the builder goes on.
#pragma once

#include <faltung/function.h>

#include <set>
#include <variant>

namespace faltung {

/// The value of x. Whatever the builder makes afterwards starts from `live`, or from what it has
/// made of those for x.
using Evaluate = std::function<Tensor(const Expr& x, const std::vector<Expr>& live)>;
/// Builds the outputs. Given the same answers, it must ask and build the same each time.
using Continuation = std::function<std::vector<Expr>(const Evaluate&)>;

struct StagedBuilder {
  using Result = std::variant<std::vector<Expr>, Continuation>;

  /// Called for each new set of shapes, with the inputs and those optional ones that were given.
  std::function<Result(const std::vector<Expr>& inputs)> build{};
  /// A call may give these after the others. `build` checks their shapes.
  std::vector<Expr> optional_inputs{};
  /// The names of the inputs that take any shape.
  std::set<std::string> any_shape{};
  /// Whether `build` depends on nothing but its inputs' sizes, so that a TracedGraph can stand in.
  bool is_pure = false;
  /// Lines for `explain` to print last.
  std::string note{};
};

Function staged_function(std::vector<Expr> inputs, StagedBuilder builder, FunctionOptions options);

}  // namespace faltung
