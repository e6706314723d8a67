// A linear probe: the head that best tells the classes apart, if no other weight changes.
#pragma once

#include <faltung/model.h>

#include <vector>

#include "train/batches.h"

namespace faltung::cli {

class Probe {
 public:
  /// `pass` is the number of images that go through the model at once.
  Probe(const Model& model, const Batches& batches, Int pass, const FunctionOptions& options);

  /// Sets the model's head, and gives the share of these images that it then gets wrong. Of many
  /// images it reads only some.
  double fit(const std::vector<Example>& examples) const;

 private:
  Tensor features_of(const std::vector<Example>& examples) const;

  Model model_;
  Model::Head head_;
  const Batches& batches_;
  Int pass_;
  Function features_;
};

}  // namespace faltung::cli
