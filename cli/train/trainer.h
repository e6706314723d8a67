// The compiled functions that train and score a classifier.
#pragma once

#include <faltung/model.h>
#include <faltung/optim.h>

#include <vector>

#include "train/batches.h"
#include "train/recipe.h"

namespace faltung::cli {

/// The layout of the model's one input. An Error unless that takes a batch of float32 images.
ImageLayout training_layout(const Model& model);

struct Score {
  double loss = 0, accuracy = 0;
  std::vector<Int> predictions{};  ///< for each validation image

  bool beats(const Score& other) const {
    return accuracy != other.accuracy ? accuracy > other.accuracy : loss < other.loss;
  }
};

/// Scores the validation images, on this rank alone.
class Validator {
 public:
  Validator(const Model& model, const Dataset& data, const Batches& batches, Int pass,
            const FunctionOptions& options);
  Score operator()() const;

 private:
  const Dataset& data_;
  const Batches& batches_;
  Int pass_;
  Function score_;
};

class Trainer {
 public:
  Trainer(const Model& model, Batches& batches, const Recipe& recipe, const Group& group,
          const FunctionOptions& options);

  /// Takes the step of this number, and gives its loss, averaged over the ranks.
  double step(Int number);
  /// Their state is all that a step depends on, besides its number.
  const std::vector<Function>& functions() const { return training_; }

 private:
  Recipe recipe_;
  Int rank_;
  Batches& batches_;
  Random dropout_{0};
  optim::Adam optimizer_;
  /// A whole step; or one that accumulates a pass's gradients, and one that applies them.
  std::vector<Function> training_;
};

}  // namespace faltung::cli
