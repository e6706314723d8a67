#include "onnx/operators/activations.h"

#include <faltung/elementwise.h>

#include <numbers>

#include "functions/promote.h"
#include "onnx/operators.h"
#include "onnx/operators/inputs.h"

namespace faltung::onnx {
namespace {

/// The branch that is not taken stays finite, so that it cannot spoil a gradient.
Expr elu(const Expr& x, double alpha, double stretch = 1) {
  const Expr below = less(x, 0);
  return where(below, alpha * expm1(where(below, x, 0) / stretch), x);
}

Expr hard_sigmoid(const Expr& x, double alpha, double beta) { return clip(x * alpha + beta, 0, 1); }

Expr prelu(Call& in) {
  const Expr x = in[0];
  Expr slope = in[1];
  // Before opset 7 a vector of slopes has one for each channel.
  if (in.opset() < 7 && slope.ndim() == 1 && x.ndim() > 2) {
    Shape shape(x.ndim() - 1, 1);
    shape[0] = slope.shape(0);
    slope = slope.reshape(shape);
  }
  return expect_shape(leaky_relu(x, slope), x.shape(), "x times the slope");
}

Expr shrink(Call& in) {
  const Expr x = is_float(in[0].dtype()) ? in[0] : in[0].astype(DType::float64);
  const double limit = in.real("lambd", 0.5);
  const double bias = in.real("bias", 0);
  const Expr middle = where(isnan(x), x, 0);
  return where(less(x, -limit), x + bias, where(greater(x, limit), x - bias, middle))
      .astype(in[0].dtype());
}

Operator row(std::string_view name, Int since) {
  return {name, since, "o", [name](Call& in) {
            const auto attribute = [&](const std::string& key, double otherwise) {
              return in.real(key, otherwise);
            };
            return in_real_type(floats(in, 0), activation(std::string(name), attribute));
          }};
}

Expr gelu_of_kind(Call& in) {
  const bool exact = in.choice("approximate", {"none", "tanh"}) == "none";
  return exact ? gelu(floats(in, 0)) : in_real_type(floats(in, 0), tanh_gelu);
}

/// The activation of input 0, times input 1.
Operator::Convert gated(const std::string& op) {
  return [op](Call& in) {
    return in.delegate(op, kNewestOpset, {in[0]}) * expect_shape(in[1], in[0].shape(), "B");
  };
}

}  // namespace

Expr tanh_gelu(const Expr& x) {
  constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return 0.5 * x * (1 + tanh(kScale * (x + 0.044715 * x * square(x))));
}

Activation activation(const std::string& name, const Coefficient& coefficient) {
  using X = const Expr&;
  const auto alpha = [&](double otherwise) { return coefficient("alpha", otherwise); };
  const auto beta = [&](double otherwise) { return coefficient("beta", otherwise); };
  if (name == "Relu") return relu;
  if (name == "Sigmoid") return sigmoid;
  if (name == "Tanh") return [](X x) { return tanh(x); };
  if (name == "Softplus") return softplus;
  if (name == "Softsign") return [](X x) { return x / (1 + abs(x)); };
  if (name == "Mish") return [](X x) { return x * tanh(softplus(x)); };
  if (name == "HardSwish") return [](X x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); };
  if (name == "LeakyRelu") return [a = alpha(0.01)](X x) { return leaky_relu(x, a); };
  if (name == "ThresholdedRelu")
    return [a = alpha(1)](X x) { return where(less_equal(x, a), 0, x); };
  if (name == "Elu") return [a = alpha(1)](X x) { return elu(x, a); };
  if (name == "Celu") return [a = alpha(1)](X x) { return elu(x, a, a); };
  if (name == "Swish") return [a = alpha(1)](X x) { return x * sigmoid(x * a); };
  if (name == "Affine") return [a = alpha(1), b = beta(0)](X x) { return x * a + b; };
  if (name == "ScaledTanh") return [a = alpha(1), b = beta(1)](X x) { return a * tanh(x * b); };
  if (name == "ParametricSoftplus")
    return [a = alpha(1), b = beta(1)](X x) { return a * softplus(x * b); };
  if (name == "HardSigmoid") {
    return [a = alpha(0.2), b = beta(0.5)](X x) { return hard_sigmoid(x, a, b); };
  }
  if (name == "Selu") {
    return [a = alpha(1.67326319217681885),
            gamma = coefficient("gamma", 1.05070102214813232)](X x) { return gamma * elu(x, a); };
  }
  fail<ModelError>("there is no activation \"{}\"", name);
}

Operators activation_operators() {
  return {
      {"Relu", 6, "o", [](Call& in) { return relu(in[0]); }},
      {"PRelu", 6, "ow", prelu},
      {"Gelu", 20, "o", gelu_of_kind},
      row("Celu", 12),
      row("Elu", 6),
      row("HardSigmoid", 6),
      row("HardSwish", 14),
      row("LeakyRelu", 6),
      row("Mish", 18),
      row("Selu", 6),
      row("Sigmoid", 6),
      row("Softplus", 1),
      row("Softsign", 1),
      row("Swish", 24),
      row("ThresholdedRelu", 1),
      {"Shrink", 9, "-", shrink},
      {"GeGLU", 29, "o", gated("Gelu")},
      {"SwiGLU", 28, "o", gated("Swish")},
      // These three were experimental.
      row("Affine", 1),
      row("ParametricSoftplus", 1),
      row("ScaledTanh", 1),
  };
}

}  // namespace faltung::onnx
