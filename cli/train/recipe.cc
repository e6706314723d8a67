#include "train/recipe.h"

#include <faltung/optim.h>

#include <algorithm>

namespace faltung::cli {
namespace {

constexpr Int kDefaultBatch = 32;
// A small data set gets more epochs, since what fine-tuning needs is a number of steps.
constexpr Int kWantedSteps = 150, kFewestEpochs = 3, kMostEpochs = 10, kMostEpochsAtFirst = 30;
/// For each class, on average.
constexpr Int kFewImages = 10;

Int divide_up(Int a, Int b) { return (a + b - 1) / b; }

}  // namespace

double Recipe::lr_at(Int step) const {
  return optim::cosine_schedule(lr, steps(), {.warmup = divide_up(steps(), 10)})(step);
}

double Recipe::head_lr() const { return is_first ? lr : std::max(lr, std::min(10 * lr, 1e-2)); }

Recipe make_recipe(const Wishes& wishes, const Dataset& data, Int ranks,
                   std::optional<Int> fixed_batch, bool is_first) {
  const Int images = std::ssize(data.training);
  const Int held_back = data.is_held_back ? std::ssize(data.validation) : 0;
  const bool has_few_images =
      !is_first && images + held_back < kFewImages * std::ssize(data.labels);
  // Tuning a whole network on so few does more harm than good, and validation could not tell.
  const bool head_only = has_few_images && !wishes.epochs;
  const Int unit = ranks * fixed_batch.value_or(1);
  const Int most = std::min<Int>(wishes.batch.value_or(kDefaultBatch), images);
  const Int batch = divide_up(most, unit) * unit;
  if (wishes.batch && *wishes.batch % unit != 0) {
    std::string cause =
        fixed_batch ? fmt::format("the model's batch is fixed at {}", *fixed_batch) : "";
    if (ranks > 1) cause += fmt::format("{}{} ranks share it", fixed_batch ? " and " : "", ranks);
    fail("--batch {} is not a multiple of {}: {}", *wishes.batch, unit, cause);
  }
  const Int steps_per_epoch = divide_up(images, batch);
  const Int enough = std::clamp(divide_up(kWantedSteps, steps_per_epoch), kFewestEpochs,
                                is_first ? kMostEpochsAtFirst : kMostEpochs);
  return {.epochs = wishes.epochs.value_or(head_only ? 1 : enough),
          .steps_per_epoch = steps_per_epoch,
          .batch = batch,
          .share = batch / ranks,
          .pass = fixed_batch.value_or(batch / ranks),
          .lr = wishes.lr,
          .seed = wishes.seed,
          .freeze = wishes.freeze || head_only,
          .mirror = !wishes.no_mirror,
          .has_few_images = has_few_images,
          .is_first = is_first};
}

}  // namespace faltung::cli
