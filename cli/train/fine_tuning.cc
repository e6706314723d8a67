#include "train/fine_tuning.h"

#include <algorithm>

namespace faltung::cli {
namespace {

/// From this many images on, their own statistics serve better than those that the model came with.
constexpr Int kImagesForStatistics = 1000;

/// It does not depend on the number of ranks, and so neither do the features.
Int plain_pass(const std::vector<Example>& examples, std::optional<Int> fixed_batch) {
  return fixed_batch.value_or(std::min<Int>(std::ssize(examples), 8));
}

}  // namespace

FineTuning::FineTuning(const Model& model, const Dataset& data, Batches& batches, Recipe& recipe,
                       std::optional<Int> fixed_batch, const FunctionOptions& options)
    : model_(model),
      data_(data),
      batches_(batches),
      recipe_(recipe),
      options_(options),
      probe_(model, batches, plain_pass(data.training, fixed_batch), options),
      validator_(model, data, batches, plain_pass(data.validation, fixed_batch), options),
      kept_(model) {}

void FineTuning::measure_statistics() {
  if (!meter_) meter_.emplace(model_, batches_.layout(), recipe_.pass, options_);
  meter_->measure(batches_, std::ssize(data_.training));
}

Score FineTuning::start(bool new_head) {
  // One image has no batch statistics to speak of.
  const bool can_measure = !model_.statistics().empty() && recipe_.pass > 1;
  const bool has_many = std::ssize(data_.training) >= kImagesForStatistics && !recipe_.freeze;
  recipe_.batch_statistics = can_measure && (has_many || has_blank_statistics(model_));
  if (recipe_.batch_statistics) measure_statistics();
  const Score own = new_head ? Score{.accuracy = -1} : validator_();
  kept_.keep();

  const double mistakes = probe_.fit(data_.training);
  // Statistics that do not fit the weights can leave the features with nothing to tell.
  if (can_measure && !recipe_.batch_statistics && mistakes > 0.1) {
    const KeptWeights before(model_);
    measure_statistics();
    recipe_.batch_statistics = probe_.fit(data_.training) < mistakes / 2;
    if (!recipe_.batch_statistics) before.restore();
  }
  Score fitted = validator_();
  if (own.beats(fitted)) {
    kept_.restore();
    return own;
  }
  kept_.keep();
  return fitted;
}

Score FineTuning::validate() {
  if (recipe_.batch_statistics && !recipe_.is_first) measure_statistics();
  return validator_();
}

void FineTuning::keep_if_best(const Journal& journal) const {
  if (journal.best_epoch() == std::ssize(journal.epochs)) kept_.keep();
}

std::vector<Function> FineTuning::functions() const {
  return recipe_.is_first ? std::vector<Function>() : std::vector{kept_.holder()};
}

FineTuning::Ending FineTuning::finish(const Journal& journal, bool new_head) {
  if (recipe_.is_first) return {std::ssize(journal.epochs), validator_(), false};
  kept_.restore();
  std::vector<Example> all = data_.training;
  all.insert(all.end(), data_.validation.begin(), data_.validation.end());
  const bool refits = data_.is_held_back && new_head && recipe_.has_few_images;
  Ending ending{journal.best_epoch(), validator_(), refits};
  if (refits) probe_.fit(all);
  return ending;
}

}  // namespace faltung::cli
