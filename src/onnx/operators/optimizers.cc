// The optimisers' steps of the domain ai.onnx.preview.training.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/promote.h"
#include "onnx/operators.h"
#include "onnx/operators/inputs.h"

namespace faltung::onnx {
namespace {

/// The inputs are a rate, a step count, and then lists of weights, gradients and each state.
struct OptimizerStep {
  Expr rate, count, weight, gradient;
  std::vector<Expr> states{};
};

/// `update` gives the next weight and the next states.
Operator::Convert for_each_weight(std::size_t states,
                                  std::vector<Expr> (*update)(Call&, const OptimizerStep&)) {
  return [=](Call& in) {
    const std::size_t n = in.output_slots() / (1 + states);
    if (n == 0 || in.input_count() != 2 + n * (2 + states))
      fail<ModelError>("{} inputs do not suit {} outputs", in.input_count(), in.output_slots());
    std::vector<Expr> outputs(n * (1 + states));
    for (std::size_t i = 0; i < n; ++i) {
      const Expr x = floats(in, 2 + i);
      OptimizerStep step{one_element(in, 0).astype(x.dtype()), one_element(in, 1), x,
                         in.real("norm_coefficient", 0) * x + in[2 + n + i]};
      for (std::size_t k = 0; k < states; ++k) step.states.push_back(in[2 + (2 + k) * n + i]);
      for (std::size_t k = 0; const Expr& y : update(in, step)) outputs[k++ * n + i] = y;
    }
    return outputs;
  };
}

std::vector<Expr> momentum(Call& in, const OptimizerStep& s) {
  const double alpha = in.get<double>("alpha");
  const Expr fresh = where(greater(s.count, 0), in.get<double>("beta") * s.gradient, s.gradient);
  const Expr velocity = alpha * s.states[0] + fresh;
  const bool looks_ahead = in.choice("mode", {"standard", "nesterov"}) == "nesterov";
  return {s.weight - s.rate * (looks_ahead ? s.gradient + alpha * velocity : velocity), velocity};
}

std::vector<Expr> adagrad(Call& in, const OptimizerStep& s) {
  const Expr rate = s.rate / (1 + s.count.astype(s.rate.dtype()) * in.real("decay_factor", 0));
  const Expr squares = s.states[0] + square(s.gradient);
  return {s.weight - rate * s.gradient / (sqrt(squares) + in.real("epsilon", 1e-6F)), squares};
}

std::vector<Expr> adam(Call& in, const OptimizerStep& s) {
  const double alpha = in.real("alpha", 0.9F);
  const double beta = in.real("beta", 0.999F);
  const Expr first = alpha * s.states[0] + (1 - alpha) * s.gradient;
  const Expr second = beta * s.states[1] + (1 - beta) * square(s.gradient);
  const Expr t = s.count.astype(s.rate.dtype());
  const Expr rate =
      s.rate * where(greater(t, 0), sqrt(1 - power(beta, t)) / (1 - power(alpha, t)), 1);
  const Expr moved = s.weight - rate * first / (sqrt(second) + in.real("epsilon", 1e-6F));
  return {(1 - in.real("norm_coefficient_post", 0)) * moved, first, second};
}

}  // namespace

Operators optimizer_operators() {
  return {
      {"ai.onnx.preview.training.Adagrad", 1, "-", for_each_weight(1, adagrad)},
      {"ai.onnx.preview.training.Adam", 1, "-", for_each_weight(2, adam)},
      {"ai.onnx.preview.training.Momentum", 1, "-", for_each_weight(1, momentum)},
  };
}

}  // namespace faltung::onnx
