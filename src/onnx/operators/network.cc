// Norms, softmax and dropout.
#include <faltung/array.h>
#include <faltung/elementwise.h>
#include <faltung/network.h>

#include "onnx/operators.h"
#include "ops/leaves.h"

namespace faltung::onnx {
namespace {

double epsilon(Call& in) { return in.real("epsilon", 1e-5F); }

/// `load` has taken every node out of training mode that it could.
[[noreturn]] void refuse_training_mode() {
  fail<ModelError>("training mode is not supported where the node's further outputs are read");
}

/// Inputs 1 to 4 may have another float type than x.
Expr batch_normalization(Call& in) {
  const bool training = in.opset() < 7    ? !in.flag("is_test")
                        : in.opset() < 14 ? in.output_count() > 1
                                          : in.flag("training_mode");
  if (training) refuse_training_mode();
  if (in.opset() < 9 && !in.flag("spatial", true)) fail<ModelError>("spatial=0 is not supported");
  // ONNX's momentum is the share that the old value keeps.
  const double momentum = 1 - in.real("momentum", 0.9F);
  const DType dtype = in[0].dtype() == DType::float64 ? DType::float64 : DType::float32;
  if (in.training() != nullptr) {
    return batch_norm(in[0], in[1].astype(dtype), in[2].astype(dtype), in[3], in[4],
                      {.epsilon = epsilon(in), .training = true, .momentum = momentum});
  }
  return batch_norm(in[0], in[1].astype(dtype), in[2].astype(dtype), in[3].astype(dtype),
                    in[4].astype(dtype), {.epsilon = epsilon(in)});
}

Outputs layer_normalization(Call& in) {
  const Expr x = in[0];
  const LayerNormOptions options{to_axis(in.integer("axis", -1), x.ndim()), epsilon(in)};
  if (const Int stash = in.integer("stash_type", 1); stash != 1) {
    fail<ModelError>("stash_type={} is not supported", stash);
  }
  Axes axes;
  for (int axis = options.axis; axis < x.ndim(); ++axis) axes.push_back(axis);
  const Expr wide = x.astype(DType::float32);
  const ReduceOptions over{.axis = axes, .keepdims = true};
  return {layer_norm(x, in[1], in.optional(2), options), mean(wide, over),
          1 / sqrt(var(wide, over) + options.epsilon)};
}

Operator::Convert normalized(Expr (*f)(const Expr&, int)) {
  return [f](Call& in) {
    const Expr x = in[0];
    const int axis = to_axis(in.integer("axis", in.opset() < 13 ? 1 : -1), x.ndim());
    if (in.opset() >= 13) return f(x, axis);
    // Older opsets take the axis and all after it together.
    Shape rows(x.shape().begin(), x.shape().begin() + axis);
    rows.push_back(element_count({x.shape().begin() + axis, x.shape().end()}));
    return f(x.reshape(rows), -1).reshape(x.shape());
  };
}

Outputs dropout(Call& in) {
  const Expr x = in[0];
  const bool training = in.opset() < 7 ? !in.flag("is_test")
                                       : in.opset() >= 12 && in.has(2) && in.sizes(2) != Shape{0};
  if (training) refuse_training_mode();
  std::optional<double> ratio = 0.5;
  if (in.opset() < 12) {
    ratio = in.real("ratio", 0.5);
  } else {
    in.accept("seed");  // The caller's source decides.
    if (in.has(1)) ratio = uniform_value(in[1]);
  }
  if (in.training() != nullptr) {
    if (!ratio) fail<ModelError>("in training, the ratio must be a constant");
    return faltung::dropout(x, *ratio, *in.training());
  }
  return {x, ones(x.shape(), in.opset() < 10 ? x.dtype() : DType::boolean)};
}

}  // namespace

Operators network_operators() {
  return {
      {"BatchNormalization", 6, "-wwr", batch_normalization},
      {"LayerNormalization", 17, "-w", layer_normalization},
      {"Softmax", 1, "-", normalized(softmax)},
      {"LogSoftmax", 1, "-", normalized(log_softmax)},
      {"Dropout", 6, "-s", dropout},
  };
}

}  // namespace faltung::onnx
