#include <faltung/array.h>
#include <faltung/elementwise.h>
#include <faltung/network.h>

#include "functions/promote.h"
#include "functions/uint64.h"
#include "ops/gather.h"

namespace faltung {
namespace {

Expr reduce_losses(const Expr& losses, Reduction reduction) {
  if (reduction == Reduction::none) return losses;
  return reduction == Reduction::mean ? mean(losses) : sum(losses);
}

/// `loss(x, targets)` in x's real type. Targets that only broadcast are a mistake, as when
/// (N, 1) meets (N).
template <class Loss>
Expr paired_loss(std::string_view name, const Expr& x, const Expr& targets, Reduction reduction,
                 const Loss& loss) {
  return in_context(name, [&] {
    return in_real_type(x, [&](const Expr& v) {
      return reduce_losses(
          loss(v, expect_shape(targets, v.shape(), "the array of targets").astype(v.dtype())),
          reduction);
    });
  });
}

Expr loss_of_shares(const Expr& surprise, const Expr& labels, int axis,
                    const CrossEntropyOptions& options) {
  if (options.ignore_index) fail("ignore_index needs class ids, but the labels are {}", labels);
  Expr shares = expect_shape(labels, surprise.shape(), "a float array of labels");
  if (const double spread = options.label_smoothing; spread > 0)
    shares = shares * (1 - spread) + spread / full({}, surprise.shape(axis), surprise.dtype());
  // A class that is masked with -Inf and has no weight adds nothing, rather than NaN.
  const Expr masked = logical_and(equal(shares, 0), isinf(surprise));
  return reduce_losses(sum(shares * where(masked, 0, surprise), {.axis = axis}), options.reduction);
}

Expr loss_of_ids(const Expr& surprise, const Expr& labels, int axis,
                 const CrossEntropyOptions& options) {
  Shape rows = surprise.shape();
  rows.erase(rows.begin() + axis);
  Expr ids = saturated_int64(expect_shape(labels, rows, "an array of class ids"));
  const Expr counts = options.ignore_index ? not_equal(ids, *options.ignore_index) : Expr();
  if (counts) ids = where(counts, ids, 0);
  // An index of -1 would mean the last class. Shifted down, it is refused at the call.
  const Expr strict = where(less(ids, 0), ids - surprise.shape(axis), ids);
  const Gather pick{.axis = axis, .shared = {}, .class_ids = true};
  Expr losses = make(pick, {surprise, expand_dims(strict, {axis})}).reshape(rows);
  if (const double spread = options.label_smoothing; spread > 0)
    losses = losses * (1 - spread) + mean(surprise, {.axis = axis}) * spread;
  if (counts) losses = where(counts, losses, 0);
  if (options.reduction != Reduction::mean || (!counts && !options.weight))
    return reduce_losses(losses, options.reduction);

  const Expr weights =
      options.weight ? take(options.weight.astype(losses.dtype()), ids, 0) : ones_like(losses);
  const Expr total = sum(counts ? where(counts, weights, 0) : weights);
  return sum(losses) / where(equal(total, 0), 1, total);
}

}  // namespace

Expr cross_entropy(const Expr& logits, const Expr& labels, const CrossEntropyOptions& options) {
  return in_context("cross_entropy", [&] {
    if (logits.ndim() == 0) fail<ShapeError>("the logits are a scalar");
    if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1))
      fail("label_smoothing is {}, but must be from 0 to 1", options.label_smoothing);
    const int axis = logits.ndim() == 1 ? 0 : 1;
    return in_real_type(logits, [&](const Expr& z) {
      Expr surprise = -log_softmax(z, axis);
      if (options.weight) {
        Shape line(z.ndim() - axis, 1);
        line[0] = z.shape(axis);
        const Expr weight = expect_shape(options.weight, {line[0]}, "the array of class weights");
        surprise = surprise * weight.astype(z.dtype()).reshape(line);
      }
      return (is_float(labels.dtype()) ? loss_of_shares : loss_of_ids)(surprise, labels, axis,
                                                                       options);
    });
  });
}

Expr binary_cross_entropy_with_logits(const Expr& logits, const Expr& targets,
                                      const BinaryCrossEntropyOptions& options) {
  return paired_loss("binary_cross_entropy_with_logits", logits, targets, options.reduction,
                     [&](const Expr& z, const Expr& t) {
                       const Expr positive =
                           options.pos_weight
                               ? t * broadcast_to(options.pos_weight.astype(z.dtype()), z.shape())
                               : t;
                       return positive * softplus(-z) + (1 - t) * softplus(z);
                     });
}

Expr focal_loss(const Expr& logits, const Expr& targets, const FocalOptions& options) {
  return paired_loss(
      "focal_loss", logits, targets, options.reduction, [&](const Expr& z, const Expr& t) {
        if (!(options.gamma >= 0)) fail("gamma is {}, but must not be negative", options.gamma);
        const double alpha = options.alpha.value_or(0);
        if (!(alpha >= 0 && alpha <= 1)) fail("alpha is {}, but must be from 0 to 1", alpha);
        // At 0, a power below 1 has no gradient.
        const Expr missed = maximum(t * sigmoid(-z) + (1 - t) * sigmoid(z), 1e-30);
        const Expr loss = binary_cross_entropy_with_logits(z, t) * power(missed, options.gamma);
        return options.alpha ? loss * (alpha * t + (1 - alpha) * (1 - t)) : loss;
      });
}

Expr dice_loss(const Expr& probabilities, const Expr& targets, const DiceOptions& options) {
  const int ndim = probabilities.ndim();
  if (ndim < 3)
    fail<ShapeError>("dice_loss: the probabilities are {}, but must be (N, C, spatial...)",
                     probabilities);
  Expr shares = probabilities, masks = targets;
  if (targets.ndim() == ndim - 1 && !is_float(targets.dtype()) && probabilities.shape(1) != 1) {
    Shape line(ndim - 1, 1);
    line[0] = probabilities.shape(1);
    const Expr ids = expand_dims(saturated_int64(targets), {1});
    const Expr counts =
        options.ignore_index ? not_equal(ids, *options.ignore_index) : full(ids.shape(), true);
    // Looking an id up refuses one that is no class.
    const Expr known =
        take(arange(line[0]), where(counts, where(less(ids, 0), ids - line[0], ids), 0), 0);
    masks = logical_and(counts, equal(known, arange(line[0]).reshape(line)));
    if (options.ignore_index) shares = where(counts, shares, 0);
  } else if (options.ignore_index) {
    fail("dice_loss: ignore_index needs class ids, but the targets are {}", targets);
  }
  return paired_loss(
      "dice_loss", shares, masks, options.reduction, [&](const Expr& p, const Expr& t) {
        const ReduceOptions pixels{.axis = axis_range(2, ndim)};
        return 1 -
               (2 * sum(p * t, pixels) + options.smooth) / (sum(p + t, pixels) + options.smooth);
      });
}

Expr l1_loss(const Expr& x, const Expr& targets, const LossOptions& options) {
  return paired_loss("l1_loss", x, targets, options.reduction,
                     [](const Expr& v, const Expr& t) { return abs(v - t); });
}

Expr mse_loss(const Expr& x, const Expr& targets, const LossOptions& options) {
  return paired_loss("mse_loss", x, targets, options.reduction,
                     [](const Expr& v, const Expr& t) { return square(v - t); });
}

Expr huber_loss(const Expr& x, const Expr& targets, const HuberOptions& options) {
  return paired_loss("huber_loss", x, targets, options.reduction,
                     [delta = options.delta](const Expr& v, const Expr& t) {
                       if (!(delta > 0)) fail("delta is {}, but must be above 0", delta);
                       const Expr distance = abs(v - t);
                       return where(less(distance, delta), 0.5 * square(v - t),
                                    delta * (distance - 0.5 * delta));
                     });
}

}  // namespace faltung
