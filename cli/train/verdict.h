// What the validation images say of a trained model.
#pragma once

#include <string>
#include <vector>

#include "json.h"
#include "train/dataset.h"

namespace faltung::cli {

class Verdict {
 public:
  Verdict(const Dataset& data, const std::vector<Int>& predictions);

  /// The accuracy in all and by class, and the confusion matrix.
  void print() const;
  /// Reasons not to trust the model or the figures.
  std::vector<std::string> warnings() const;
  Json::Fields fields() const;

 private:
  Int images_of(Int label) const;
  bool has_learnt() const;
  void print_matrix() const;
  void print_confusions() const;

  std::vector<std::string> labels_;
  /// By true class, and then by predicted class.
  std::vector<std::vector<Int>> counts_;
  Int images_, right_ = 0;
};

}  // namespace faltung::cli
