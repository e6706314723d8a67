// Reading a classifier's output.
#pragma once

#include <faltung/tensor.h>

#include <optional>
#include <string>
#include <vector>

#include "command.h"

namespace faltung::cli {

struct Class {
  Int index;
  std::string label;  ///< empty if there are no labels
  double score;
  /// Absent if the scores may be probabilities already: all from 0 to 1, and not known as logits.
  std::optional<double> softmax;
};
using Ranking = std::vector<Class>;

/// The number of classes, if the output is a row of float scores for each item of a batch:
/// [classes], [n,classes], [n,classes,1,1] and the like.
std::optional<Int> class_count(const Tensor& output);

/// The best `count` classes of each row. NaN ranks first, where it is seen; ties go by index.
std::vector<Ranking> rank_classes(const Tensor& output, Int count,
                                  const std::vector<std::string>& labels, bool are_logits);

}  // namespace faltung::cli
