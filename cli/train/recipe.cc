#include "train/recipe.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace faltung::cli {
namespace {

constexpr Int kDefaultBatch = 32;
// A small data set gets more epochs, since what fine-tuning needs is a number of steps.
constexpr Int kWantedSteps = 150, kFewestEpochs = 3, kMostEpochs = 30;

Int divide_up(Int a, Int b) { return (a + b - 1) / b; }

}  // namespace

double Recipe::lr_at(Int step) const {
  const Int warm_up = divide_up(steps(), 10);
  if (step < warm_up) return lr * (step + 1) / warm_up;
  return lr * (1 + std::cos(std::numbers::pi * (step - warm_up) / (steps() - warm_up))) / 2;
}

Recipe make_recipe(const Wishes& wishes, Int images, Int ranks, std::optional<Int> fixed_batch) {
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
  const Int enough =
      std::clamp(divide_up(kWantedSteps, steps_per_epoch), kFewestEpochs, kMostEpochs);
  return {.epochs = wishes.epochs.value_or(enough),
          .steps_per_epoch = steps_per_epoch,
          .batch = batch,
          .share = batch / ranks,
          .pass = fixed_batch.value_or(batch / ranks),
          .lr = wishes.lr,
          .seed = wishes.seed};
}

}  // namespace faltung::cli
