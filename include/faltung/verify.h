// Checking compiled functions against the reference, and derivatives against finite differences.
#pragma once

#include <faltung/function.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace FALTUNG_API faltung {

/// One element that a check points at.
struct Finding {
  /// What is at fault: "step", "rewrite" or "gradient". A NaN or an Inf that was there already is
  /// in an "argument", a "weight" or a "constant".
  std::string kind;
  /// The step's op, the rewrite's name, what was differentiated, or the name of that data.
  std::string name;
  /// The name of the node, if it has one.
  std::string node;
  /// The position in `steps()`; -1 if it is not one of those.
  int step = -1;
  Extents index;         ///< the element's position
  double actual = 0;     ///< what was computed
  double expected = 0;   ///< what the reference gives
  double tolerance = 0;  ///< how far apart they may be
  /// All of the above as a sentence.
  std::string message;
  /// For a step that makes a NaN or an Inf, the operation in it that does so, if that is known.
  std::string operation{};
};

/// The report of `Function::verify` and `check_grad`.
struct Verification {
  /// Whether there is no fault.
  bool ok = true;
  /// The first step, rewrite or derivative that is wrong.
  std::optional<Finding> fault;
  /// The first argument or weight that holds a NaN or an Inf, or else the first step that makes
  /// one. By itself it is no fault.
  std::optional<Finding> non_finite;
  int steps = 0;        ///< how many steps were checked
  int rewrites = 0;     ///< how many rewrites were
  int derivatives = 0;  ///< how many derivatives were
};
/// The report as a few lines of text.
std::string to_string(const Verification& report);

struct CheckGradOptions {
  /// Derivatives are checked from the first up to this order.
  int order = 1;
  /// The device on which the compiled derivatives are verified too.
  std::string device = "cpu";
};

/// Checks the derivatives of the outputs at these arguments, with respect to every float input and
/// parameter, against finite differences in float64. The arguments must not lie on a kink.
Verification check_grad(const std::vector<Expr>& inputs, const std::vector<Expr>& outputs,
                        const std::vector<Tensor>& arguments, const CheckGradOptions& options = {});
/// The same for the outputs that `build` makes from inputs shaped like the arguments.
Verification check_grad(const Builder& build, const std::vector<Tensor>& arguments,
                        const CheckGradOptions& options = {});

}  // namespace FALTUNG_API faltung
