#include <faltung/elementwise.h>

#include "graph/check.h"
#include "train/optimizer.h"

namespace faltung::optim {
namespace {

struct SGDRule : Optimizer::Impl {
  double momentum;
  bool nesterov;
  std::vector<Parameter> buffers;

  SGDRule(const Params& params, double lr, const SGDOptions& options)
      : Impl("SGD", "sgd", params, lr, options.weight_decay),
        momentum(non_negative(options.momentum, "momentum")),
        nesterov(options.nesterov) {
    if (nesterov && momentum == 0) fail("SGD: nesterov needs a momentum above 0");
    if (momentum > 0) buffers = zeros_for_each("momentum_buffer");
  }

  std::vector<Parameter> moments() const override { return buffers; }

  Updates step(const std::vector<Gradient>& gradients) const override {
    Updates updates;
    for (std::size_t i = 0; i < params.size(); ++i) {
      const Gradient& g = gradients[i];
      const Expr& rate = g.rate;
      Expr change = g.times(rate);
      if (momentum > 0) {
        const Expr velocity = momentum * buffers[i] + g.times(1);
        updates.emplace_back(buffers[i], velocity);
        change = nesterov ? change + velocity * (rate * momentum) : velocity * rate;
      }
      updates.emplace_back(params[i], (g.weight - change).astype(params[i].dtype()));
    }
    return updates;
  }
};

}  // namespace

SGD::SGD(const Params& params, double lr, const SGDOptions& options)
    : Optimizer(std::make_shared<SGDRule>(params, lr, options)) {}

}  // namespace faltung::optim
