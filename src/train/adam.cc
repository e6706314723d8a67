#include <faltung/elementwise.h>

#include <cmath>

#include "graph/check.h"
#include "train/optimizer.h"

namespace faltung::optim {
namespace {

/// 1 - beta^steps, without the cancellation that costs float32 four digits at the first step.
Expr bias_correction(double beta, const Expr& steps) {
  return beta == 0 ? minimum(steps, 1) : -expm1(steps * std::log(beta));
}

struct AdamRule : Optimizer::Impl {
  double beta1, beta2, eps;
  /// Whether the weight decay is AdamW's.
  bool decouples;
  Parameter count = parameter(Tensor::zeros(DType::int64, {}), name + ".step");
  std::vector<Parameter> means = zeros_for_each("exp_avg");
  std::vector<Parameter> squares = zeros_for_each("exp_avg_sq");

  AdamRule(const char* kind, const char* stem, const Params& params, double lr,
           const AdamOptions& options, bool decouples)
      : Impl(kind, stem, params, lr, options.weight_decay),
        beta1(options.betas.first),
        beta2(options.betas.second),
        eps(non_negative(options.eps, "eps")),
        decouples(decouples) {
    if (!(beta1 >= 0 && beta1 < 1 && beta2 >= 0 && beta2 < 1)) {
      fail("{}: betas are ({}, {}), but must be at least 0 and below 1", kind, beta1, beta2);
    }
  }

  std::vector<Parameter> moments() const override {
    std::vector<Parameter> all = means;
    all.insert(all.end(), squares.begin(), squares.end());
    all.push_back(count);
    return all;
  }

  Updates step(const std::vector<Gradient>& gradients) const override {
    const Expr next = count + 1;
    Updates updates{{count, next}};
    for (std::size_t i = 0; i < params.size(); ++i) {
      Gradient g = gradients[i];
      const double shrink = decouples ? std::exchange(g.decay, 0) : 0;
      const Expr& rate = g.rate;
      const Expr steps = next.astype(g.weight.dtype());
      const Expr m = beta1 * means[i] + g.times(1 - beta1);
      const Expr v = beta2 * squares[i] + square(g.times(std::sqrt(1 - beta2)));
      const Expr change = m * (rate / bias_correction(beta1, steps)) /
                          (sqrt(v) * (1 / sqrt(bias_correction(beta2, steps))) + eps);
      const Expr kept = shrink == 0 ? g.weight : g.weight * (1 - rate * shrink);
      updates.emplace_back(means[i], m);
      updates.emplace_back(squares[i], v);
      updates.emplace_back(params[i], (kept - change).astype(params[i].dtype()));
    }
    return updates;
  }
};

}  // namespace

Adam::Adam(const Params& params, double lr, const AdamOptions& options)
    : Optimizer(std::make_shared<AdamRule>("Adam", "adam", params, lr, options, false)) {}

AdamW::AdamW(const Params& params, double lr, const AdamWOptions& options)
    : Optimizer(std::make_shared<AdamRule>(
          "AdamW", "adamw", params, lr,
          AdamOptions{options.betas, options.eps, options.weight_decay}, true)) {}

}  // namespace faltung::optim
