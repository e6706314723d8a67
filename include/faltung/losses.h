// Losses. They follow PyTorch's definitions, but give each element's loss unless asked to reduce.
#pragma once

#include <faltung/expr.h>

#include <cstdint>
#include <optional>

namespace FALTUNG_API faltung {

enum class Reduction : std::uint8_t { none, mean, sum };

struct CrossEntropyOptions {
  /// One weight for each class.
  Expr weight{};
  /// A class id whose rows have no loss, such as 255 for the pixels that nobody labelled.
  std::optional<std::int64_t> ignore_index{};
  /// The share of each label that is spread evenly over all classes.
  double label_smoothing = 0;
  /// For class ids, `mean` divides by the total weight of the rows that count. If none does, it is
  /// 0.
  Reduction reduction = Reduction::none;
};
/// One loss for each row of logits, which are (classes) or (N, classes, ...). The labels are
/// integer class ids, shaped like the result, or float weights, shaped like the logits.
Expr cross_entropy(const Expr& logits, const Expr& labels, const CrossEntropyOptions& options = {});

struct BinaryCrossEntropyOptions {
  /// Multiplies the loss of positive targets. It broadcasts against the logits.
  Expr pos_weight{};
  Reduction reduction = Reduction::none;
};
/// The cross-entropy of sigmoid(logits), without overflow. The targets run from 0 to 1.
Expr binary_cross_entropy_with_logits(const Expr& logits, const Expr& targets,
                                      const BinaryCrossEntropyOptions& options = {});

struct FocalOptions {
  /// The weight of positive targets. Negative ones have the rest. Without it, both have 1.
  std::optional<double> alpha = 0.25;
  /// The larger it is, the less the easy cases count.
  double gamma = 2;
  Reduction reduction = Reduction::none;
};
/// Lin et al.'s focal loss of sigmoid(logits). The targets run from 0 to 1.
Expr focal_loss(const Expr& logits, const Expr& targets, const FocalOptions& options = {});

struct DiceOptions {
  /// Added above and below the line, so that an empty mask that is found empty has no loss.
  double smooth = 1e-5;
  /// A class id whose pixels do not count.
  std::optional<std::int64_t> ignore_index{};
  Reduction reduction = Reduction::none;
};
/// 1 - 2 sum(p t) / (sum(p) + sum(t)) for each sample and channel. The probabilities p, after a
/// sigmoid or a softmax, are (N, C, spatial...). The targets t have that shape, or are class ids of
/// (N, spatial...).
Expr dice_loss(const Expr& probabilities, const Expr& targets, const DiceOptions& options = {});

struct LossOptions {
  Reduction reduction = Reduction::none;
};
/// abs(x - targets). The two must have one shape.
Expr l1_loss(const Expr& x, const Expr& targets, const LossOptions& options = {});
/// square(x - targets). The two must have one shape.
Expr mse_loss(const Expr& x, const Expr& targets, const LossOptions& options = {});

struct HuberOptions {
  /// The distance at which the loss turns from a parabola into a line.
  double delta = 1;
  Reduction reduction = Reduction::none;
};
/// Half the squared distance near the targets, and growing linearly beyond.
Expr huber_loss(const Expr& x, const Expr& targets, const HuberOptions& options = {});

}  // namespace FALTUNG_API faltung
