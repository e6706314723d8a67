// The losses.
#include "bind.h"
#include "one_of.h"

namespace faltung::python {

namespace {

/// Binds a loss whose options are these and then the reduction.
template <class... Own, class Options, class... Names>
void def_loss(nb::module_& m, const char* name,
              Expr (*loss)(const Expr&, const Expr&, const Options&), const char* first,
              const char* second, const Names&... names) {
  def(
      m, name,
      [loss](const Expr& x, const Expr& targets, const Own&... own,
             const OneOf<"none", "mean", "sum">& reduction) {
        return loss(x, targets, {own..., reduction.as<faltung::Reduction>("reduction")});
      },
      nb::arg(first), nb::arg(second), nb::kw_only(), names..., "reduction"_a = "none");
}

}  // namespace

void bind_losses(nb::module_& m) {
  def_loss<Optional, std::optional<std::int64_t>, double>(
      m, "cross_entropy", cross_entropy, "logits", "labels", "weight"_a = nb::none(),
      "ignore_index"_a = nb::none(), "label_smoothing"_a = 0);
  def_loss<Optional>(m, "binary_cross_entropy_with_logits", binary_cross_entropy_with_logits,
                     "logits", "targets", "pos_weight"_a = nb::none());
  def_loss<std::optional<double>, double>(m, "focal_loss", focal_loss, "logits", "targets",
                                          "alpha"_a.none() = FocalOptions().alpha,
                                          "gamma"_a = FocalOptions().gamma);
  def_loss<double, std::optional<std::int64_t>>(m, "dice_loss", dice_loss, "probabilities",
                                                "targets", "smooth"_a = DiceOptions().smooth,
                                                "ignore_index"_a = nb::none());
  def_loss(m, "l1_loss", l1_loss, "x", "targets");
  def_loss(m, "mse_loss", mse_loss, "x", "targets");
  def_loss<double>(m, "huber_loss", huber_loss, "x", "targets", "delta"_a = HuberOptions().delta);
}

}  // namespace faltung::python
