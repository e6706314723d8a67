// What a run keeps so that it can be resumed.
#pragma once

#include <faltung/function.h>

#include <map>
#include <string>
#include <vector>

#include "train/trainer.h"

namespace faltung::cli {

struct Epoch {
  double loss;  ///< the mean over its steps
  Score validation;
};

/// What a run has done so far.
struct Journal {
  Int steps = 0;
  double loss = 0;  ///< the sum over the steps of the epoch that is under way
  std::vector<Epoch> epochs;
  /// Before the first step, with the head fitted.
  Score start;

  /// The number of the best epoch so far, where 0 is the start.
  Int best_epoch() const;
  const Score& score(Int epoch) const { return epoch == 0 ? start : epochs[epoch - 1].validation; }
};

/// What a run must know of its checkpoint before it can build its functions.
struct Beginning {
  bool is_first_recipe = false, batch_statistics = true;
};
Beginning read_beginning(const std::string& path);

/// A checkpoint file, which serves only the run that wrote it.
struct Checkpoint {
  std::string path;
  /// Everything that decides the result. A key that starts with "--" is an option's.
  std::map<std::string, std::string> settings;
  std::vector<Function> functions;
  Beginning beginning;

  void save(const Journal& journal) const;
  /// Restores the functions' state. An Error names a setting that differs.
  Journal load() const;
};

}  // namespace faltung::cli
