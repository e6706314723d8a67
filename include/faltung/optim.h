// Optimisers, with PyTorch's conventions. They give the updates that `function` takes, so that the
// forward pass, the backward pass and the step compile into one plan.
#pragma once

#include <faltung/function.h>
#include <faltung/group.h>

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace FALTUNG_API faltung {
namespace optim {

/// What a group of parameters has in place of the optimiser's own settings.
struct GroupOptions {
  /// It keeps its ratio to the optimiser's rate when that changes.
  std::optional<double> lr{};
  std::optional<double> weight_decay{};
};

/// What to train: a list of parameters, or those of a layer or a model.
class Params {
 public:
  Params(std::vector<Parameter> list) : list_(std::move(list)) {}
  Params(std::initializer_list<Parameter> list) : list_(list) {}
  Params(const std::vector<std::pair<std::string, Parameter>>& named);
  Params(const std::map<std::string, Parameter>& named);
  const std::vector<Parameter>& list() const { return list_; }
  /// These and a further group: `Params(backbone).with(head, {.lr = 1e-2})`.
  Params with(const Params& group, const GroupOptions& options = {}) const;
  /// Those of the parameter at this position.
  GroupOptions options(std::size_t i) const {
    return i < options_.size() ? options_[i] : GroupOptions();
  }

 private:
  std::vector<Parameter> list_;
  std::vector<GroupOptions> options_;
};

struct UpdateOptions {
  /// Scales the gradients down so that their norm, all taken together, is at most this.
  std::optional<double> clip_norm{};
  /// The ranks over which the gradients are averaged, before they are clipped.
  Group group{};
};

/// What SGD, Adam and AdamW have in common. Copies share their state.
class Optimizer {
 public:
  /// The learning rate. Compiled functions see a new one at their next call.
  double lr() const;
  /// Changes it, which compiles nothing.
  void set_lr(double lr) const;
  /// The parameters that it trains, in the order in which `apply` takes their gradients.
  const std::vector<Parameter>& params() const;

  /// The updates of one step down the gradient of a scalar loss, which must depend on at least one
  /// of the parameters.
  Updates updates(const Expr& loss, const UpdateOptions& options = {}) const;
  /// The updates of one step down these gradients, one for each of `params`.
  Updates apply(const std::vector<Expr>& gradients, const UpdateOptions& options = {}) const;

  /// Updates that take no step, but add the loss's gradient to a weighted mean. Where batches
  /// differ in size, the weight of a mean loss is its batch's size.
  Updates accumulate(const Expr& loss, const Operand& weight = 1) const;
  /// The updates of one step down that mean, which then starts afresh.
  Updates apply_accumulated(const UpdateOptions& options = {}) const;

  /// The parameters with their settings, as groups for an optimiser whose own rate is 1.
  Params groups() const;
  /// The learning rate, the moments and any accumulated gradients, all as of one moment.
  std::vector<Tensor> state() const;
  /// Assigns the `state` of an optimiser of the same kind and settings.
  void load_state(const std::vector<Tensor>& state) const;

  struct Impl;

 protected:
  explicit Optimizer(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

 private:
  std::shared_ptr<Impl> impl_;
};

struct SGDOptions {
  double momentum = 0;
  /// This times the parameter is added to its gradient.
  double weight_decay = 0;
  bool nesterov = false;
};
/// Stochastic gradient descent.
class SGD : public Optimizer {
 public:
  SGD(const Params& params, double lr, const SGDOptions& options = {});
};

struct AdamOptions {
  std::pair<double, double> betas{0.9, 0.999};
  double eps = 1e-8;
  /// This times the parameter is added to its gradient.
  double weight_decay = 0;
};
/// Kingma and Ba's Adam.
class Adam : public Optimizer {
 public:
  explicit Adam(const Params& params, double lr = 1e-3, const AdamOptions& options = {});
};

struct AdamWOptions {
  std::pair<double, double> betas{0.9, 0.999};
  double eps = 1e-8;
  /// Each step first shrinks the parameter by this share, times the learning rate.
  double weight_decay = 1e-2;
};
/// Adam with a weight decay that is kept out of the moments.
class AdamW : public Optimizer {
 public:
  explicit AdamW(const Params& params, double lr = 1e-3, const AdamWOptions& options = {});
};

/// The learning rate of each step, counted from 0. Give it to `set_lr` before the step. It holds no
/// state, so a run that resumes needs only the step's number.
using Schedule = std::function<double(std::int64_t step)>;

struct ScheduleOptions {
  /// The number of first steps over which the rate rises to `lr`. They count among the steps.
  std::int64_t warmup = 0;
  /// The rate after the last step.
  double final_lr = 0;
};
/// Falls from `lr` along half a cosine.
Schedule cosine_schedule(double lr, std::int64_t steps, const ScheduleOptions& options = {});
/// Falls from `lr` along a straight line.
Schedule linear_schedule(double lr, std::int64_t steps, const ScheduleOptions& options = {});
/// Starts at `lr`, and is multiplied by `gamma` after every `step_size` steps.
Schedule step_schedule(double lr, std::int64_t step_size, double gamma = 0.1);

}  // namespace optim
}  // namespace FALTUNG_API faltung
