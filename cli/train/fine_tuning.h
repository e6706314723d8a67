// What comes before the first step and after each epoch, and the choice of the weights to save.
#pragma once

#include <optional>

#include "train/checkpoint.h"
#include "train/probe.h"
#include "train/state.h"

namespace faltung::cli {

class FineTuning {
 public:
  /// `fixed_batch` is the model's, if it cannot be freed.
  FineTuning(const Model& model, const Dataset& data, Batches& batches, Recipe& recipe,
             std::optional<Int> fixed_batch, const FunctionOptions& options);

  /// Fits the head, unless the model's own does better, and decides `recipe.batch_statistics`.
  Score start(bool new_head);
  /// Scores the present weights, with statistics that fit them.
  Score validate();
  /// Keeps the weights if they are those of the journal's best epoch.
  void keep_if_best(const Journal& journal) const;
  /// What a checkpoint must hold besides the trainer's state.
  std::vector<Function> functions() const;

  struct Ending {
    Int epoch;
    Score score;
    /// Whether the head was then fitted to the validation images too.
    bool is_refitted;
  };
  /// Gives the model the weights to save.
  Ending finish(const Journal& journal, bool new_head);

 private:
  void measure_statistics();

  Model model_;
  const Dataset& data_;
  Batches& batches_;
  Recipe& recipe_;
  FunctionOptions options_;
  Probe probe_;
  Validator validator_;
  KeptWeights kept_;
  std::optional<StatisticsMeter> meter_;
};

}  // namespace faltung::cli
