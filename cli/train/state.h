// A model's weights and statistics as a whole: keeping a copy, and measuring the statistics anew.
#pragma once

#include <faltung/model.h>

#include <vector>

#include "train/batches.h"

namespace faltung::cli {

/// A second set of the weights and statistics.
class KeptWeights {
 public:
  explicit KeptWeights(const Model& model);
  void keep() const;
  void restore() const;
  /// Its state is both sets, for a checkpoint.
  const Function& holder() const { return holder_; }

 private:
  std::vector<std::pair<Parameter, Parameter>> pairs_;
  Function holder_;
};

/// Whether the batch norms' statistics are still the zeros and ones that they start from.
bool has_blank_statistics(const Model& model);

/// Sets the running statistics to those of some training images under the present weights. A
/// running average would lag behind them, by thousands of steps if its momentum is small.
class StatisticsMeter {
 public:
  StatisticsMeter(const Model& model, const ImageLayout& layout, Int pass,
                  const FunctionOptions& options);
  void measure(Batches& batches, Int images) const;

 private:
  Model model_;
  Int pass_;
  Random dropout_{0};
  Function forward_;
};

}  // namespace faltung::cli
