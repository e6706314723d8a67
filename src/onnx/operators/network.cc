// Norms and softmax.
#include <faltung/array.h>
#include <faltung/conv.h>
#include <faltung/elementwise.h>
#include <faltung/grad.h>
#include <faltung/network.h>

#include "functions/promote.h"
#include "graph/walk.h"
#include "onnx/operators.h"
#include "onnx/operators/inputs.h"
#include "ops/reduce.h"

namespace faltung::onnx {
namespace {

double epsilon(Call& in) { return in.real("epsilon", 1e-5F); }

/// x in the type that "stash_type" asks its statistics to have, or a more precise one.
Expr stashed(Call& in, const Expr& x) {
  const bool wide = element_type(in.integer("stash_type", 1)) == DType::float64;
  return x.astype(wide ? DType::float64 : compute_type(x.dtype()));
}

/// Whether the file computes the statistic itself. PyTorch writes that for a norm that keeps none,
/// as in the standardised convolutions of BiT and NFNet. Such a norm has only one mode.
bool is_measured(const Expr& statistic) {
  return std::ranges::any_of(topological_order({statistic}),
                             [](const Expr& x) { return as<Reduce>(x) != nullptr; });
}

/// Inputs 1 to 4 may have another float type than x.
Outputs batch_normalization(Call& in) {
  // `load` has taken every node out of training mode whose further outputs are not read.
  const bool reports = in.opset() < 7    ? !in.flag("is_test")
                       : in.opset() < 14 ? in.output_count() > 1
                                         : in.flag("training_mode");
  Expr x = floats(in, 0);
  // A vector is a batch of one channel, and without `spatial` every element is a channel.
  // Converters write `spatial` = 0 beside statistics that are plainly of channels.
  const bool per_element = (!in.flag("spatial", true) && in[1].ndim() > 1) || x.ndim() == 1;
  in.accept("is_test");
  if (per_element && x.ndim() > 0) {
    x = x.reshape({x.shape(0), element_count({x.shape().begin() + 1, x.shape().end()})});
  }
  const DType dtype = compute_type(x.dtype());
  const auto each = [&](std::size_t i) {
    return (per_element ? in[i].reshape({element_count(in[i].shape())}) : in[i]).astype(dtype);
  };
  // ONNX's momentum is the share that the old value keeps.
  const double kept = in.real("momentum", 0.9F);
  BatchNormOptions options{.epsilon = epsilon(in)};
  if (reports) {
    const Expr y = batch_norm(x, each(1), each(2), {}, {}, options);
    Axes pixels = axis_range(1, x.ndim());
    pixels[0] = 0;
    const auto moved = [&](std::size_t i, const Expr& batch) {
      const Expr old = expect_shape(each(i), batch.shape(), "a running statistic");
      return (old * kept + batch * (1 - kept)).reshape(in[i].shape()).astype(in[i].dtype());
    };
    const Expr centre = mean(x.astype(dtype), {.axis = pixels});
    const Expr spread = var(x.astype(dtype), {.axis = pixels});
    const auto saved = [&](const Expr& batch) {
      return batch.reshape(in[3].shape()).astype(in[0].dtype());
    };
    return {y.reshape(in[0].shape()), moved(3, centre), moved(4, spread), saved(centre),
            saved(spread)};
  }
  if (!in.training() || is_measured(in[3])) {
    return batch_norm(x, each(1), each(2), each(3), each(4), options).reshape(in[0].shape());
  }
  options.training = true;
  options.momentum = 1 - kept;
  return batch_norm(x, each(1), each(2), in[3], in[4], options).reshape(in[0].shape());
}

ReduceOptions from_axis(Call& in, int ndim) {
  return {.axis = axis_range(to_axis(in.integer("axis", -1), ndim), ndim), .keepdims = true};
}

Outputs layer_normalization(Call& in) {
  const Expr x = stashed(in, floats(in, 0));
  const LayerNormOptions options{to_axis(in.integer("axis", -1), x.ndim()), epsilon(in)};
  const Expr y =
      layer_norm(x, in[1].astype(x.dtype()), in.has(2) ? in[2].astype(x.dtype()) : Expr(), options);
  const ReduceOptions over = from_axis(in, x.ndim());
  const DType stash = element_type(in.integer("stash_type", 1));
  return {
      y.astype(in[0].dtype()), mean(x, over).astype(stash),
      (1 / sqrt(var(x, {.axis = over.axis, .keepdims = true}) + options.epsilon)).astype(stash)};
}

/// Only ONNX Runtime's form of it has the second output.
Outputs rms_normalization(Call& in) {
  const Expr x = stashed(in, floats(in, 0));
  const Expr factor = 1 / sqrt(mean(square(x), from_axis(in, x.ndim())) + epsilon(in));
  const Expr scale = broadcast_to(floats(in, 1).astype(x.dtype()), x.shape());
  return {(x * factor * scale).astype(in[1].dtype()), factor};
}

Expr mean_variance_normalization(Call& in) {
  const Expr x = floats(in, 0);
  Axes axes;
  if (in.opset() >= 9) {
    axes = to_axes(to_shape(in.find<Extents>("axes").value_or(Extents{0, 2, 3})), x.ndim());
  } else if (!in.flag("across_channels")) {
    require_channels(x);
    axes = axis_range(1, x.ndim());
    axes[0] = 0;
  }
  const ReduceOptions over{.axis = axes.empty() ? AxisSet() : axes, .keepdims = true};
  Expr centred = x - mean(x, over);
  if (in.opset() < 9 && !in.flag("normalize_variance", true)) return centred;
  return centred / (sqrt(mean(square(centred), over)) + in.real("epsilon", 1e-9F));
}

Expr hardmax(const Expr& x, int axis) {
  if (x.shape(axis) == 0) return x;
  const Expr best = argmax(x, {.axis = axis, .keepdims = true});
  return equal(best, counting(x.shape(axis), to_axis(axis, x.ndim()), x.ndim())).astype(x.dtype());
}

Expr instance_normalization(Call& in) {
  const Expr x = floats(in, 0);
  require_channels(x);
  return group_norm(x, x.shape(1), in[1], in[2], {epsilon(in)});
}

Expr group_normalization(Call& in) {
  const Expr x = in.opset() < 21 ? floats(in, 0) : stashed(in, floats(in, 0));
  require_channels(x);
  const Int groups = positive(in, "num_groups");
  const auto each = [&](std::size_t i) {
    if (in.opset() >= 21) return in[i].astype(x.dtype());
    // At first, there was a scale and a bias for each group.
    const Expr column = expect_shape(in[i], {groups}, "the scale or the bias").reshape({groups, 1});
    const Size members = floor_divide(x.shape(1), groups);
    return broadcast_to(column, {groups, members}).reshape({groups * members});
  };
  return group_norm(x, groups, each(1), each(2), {epsilon(in)}).astype(in[0].dtype());
}

Expr lp_normalization(Call& in) {
  const int axis = to_axis(in.integer("axis", -1), in[0].ndim());
  const Int p = in.integer("p", 2);
  if (p != 1 && p != 2) fail<ModelError>("p is {}, but must be 1 or 2", p);
  if (in[0].shape(axis) == 0) return in[0];
  return in_real_type(floats(in, 0), [&](const Expr& x) {
    const ReduceOptions along{.axis = axis, .keepdims = true};
    // A common factor changes nothing, and this one keeps the sum in range.
    const Expr top = stop_gradient(max(abs(x), along));
    const Expr unit = x / where(logical_and(isfinite(top), greater(top, 0)), top, 1);
    const Expr total = where(equal(top, 0), 1, sum(p == 1 ? abs(unit) : square(unit), along));
    return unit / (p == 1 ? total : sqrt(total));
  });
}

Expr local_response(Call& in) {
  require_channels(in[0]);
  const Int size = positive(in, "size");
  const double share = in.real("alpha", 1e-4F) / static_cast<double>(size);
  const double bias = in.real("bias", 1);
  const double beta = in.real("beta", 0.75);
  return in_real_type(floats(in, 0), [&](const Expr& x) {
    const Size& channels = x.shape(1);
    if (channels == 0) return x;
    const Int reach = channels.known() ? channels.value() : size;
    const Int before = std::min((size - 1) / 2, reach);
    const Int after = std::min(size / 2, reach);
    // A pool along the channels, for which each pixel is a channel.
    const Size pixels = element_count({x.shape().begin() + 2, x.shape().end()});
    const Expr sums =
        sum_pool(swapaxes(square(x).reshape({x.shape(0), channels, pixels}), 1, 2),
                 before + 1 + after, {.stride = 1, .padding = Padding::pairs({{before, after}})});
    return x * power(bias + share * swapaxes(sums, 1, 2).reshape(x.shape()), -beta);
  });
}

Operator::Convert normalized(Expr (*f)(const Expr&, int)) {
  return [f](Call& in) {
    const Expr x = floats(in, 0);
    const int axis = to_axis(in.integer("axis", in.opset() < 13 ? 1 : -1), x.ndim());
    if (in.opset() >= 13) return f(x, axis);
    // Older opsets take the axis and all after it together.
    Shape rows(x.shape().begin(), x.shape().begin() + axis);
    rows.push_back(element_count({x.shape().begin() + axis, x.shape().end()}));
    return f(x.reshape(rows), -1).reshape(x.shape());
  };
}

}  // namespace

Operators network_operators() {
  return {
      {"BatchNormalization", 6, "owwr", batch_normalization},
      {"InstanceNormalization", 6, "ow", instance_normalization},
      {"GroupNormalization", 18, "ow", group_normalization},
      // ONNX Runtime's optimiser writes these two at any opset.
      {"LayerNormalization", 1, "ow", layer_normalization},
      {"SimplifiedLayerNormalization", 1, "ow", rms_normalization},
      {"RMSNormalization", 23, "ow", rms_normalization},
      {"LpNormalization", 1, "o", lp_normalization},
      {"MeanVarianceNormalization", 1, "o", mean_variance_normalization},
      {"Hardmax", 1, "-", normalized(hardmax)},
      {"LRN", 1, "-", local_response},
      {"Softmax", 1, "o", normalized(softmax)},
      {"LogSoftmax", 1, "-", normalized(log_softmax)},
  };
}

}  // namespace faltung::onnx
