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
};

/// A checkpoint file, which serves only the run that wrote it.
struct Checkpoint {
  std::string path;
  /// Everything that decides the result. A key that starts with "--" is an option's.
  std::map<std::string, std::string> settings;
  std::vector<Function> functions;

  void save(const Journal& journal) const;
  /// Restores the functions' state. An Error names a setting that differs.
  Journal load() const;
};

}  // namespace faltung::cli
