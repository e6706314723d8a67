// What an optimiser's rule is given, and the state that every optimiser keeps.
#pragma once

#include <faltung/optim.h>

#include <mutex>

namespace faltung::optim {

/// The type in which a parameter's moments and step are computed.
DType working_type(const Expr& x);

/// scale * values + decay * weight. Each update that reads it multiplies it out for itself: a
/// shared result would take a step and a pass over memory of its own.
struct Gradient {
  Expr weight, values;
  Expr scale;  ///< a scalar
  double decay;
  /// The parameter's learning rate.
  Expr rate;

  Expr times(const Operand& factor) const;
};

struct Optimizer::Impl {
  std::string kind;  ///< for errors: "Adam"
  std::string name;  ///< for state: "optim.adam#1"
  std::vector<Parameter> params;
  Parameter lr;
  /// For each parameter: its rate over `lr`, and its weight decay.
  std::vector<double> ratios, decays;

  /// The accumulated gradients and their total weight, made when they are first needed.
  std::vector<Parameter> sums;
  Parameter total;
  std::once_flag accumulates;

  Impl(std::string kind, const char* stem, const Params& params, double lr, double decay);
  virtual ~Impl() = default;

  /// The rule: the updates of one step, given a gradient for each parameter.
  virtual Updates step(const std::vector<Gradient>& gradients) const = 0;

  /// The state that the rule keeps.
  virtual std::vector<Parameter> moments() const = 0;
  /// That, the rate and the accumulated gradients.
  std::vector<Parameter> state() const;

  /// For each parameter, new state of its shape.
  std::vector<Parameter> zeros_for_each(const std::string& role) const;
  /// An Error unless `value` is finite and not negative.
  double non_negative(double value, const char* what) const;
  /// An Error if they would all be zero whatever the data.
  std::vector<Expr> gradients_of(const Expr& loss) const;
  void start_accumulating();
  /// A step along the mean over the group of `gradients`, divided by that of `divisor` if given.
  Updates descend(std::vector<Expr> gradients, const Expr& divisor,
                  const UpdateOptions& options) const;
};

}  // namespace faltung::optim
