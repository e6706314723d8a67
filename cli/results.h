// Showing what a model gave.
#pragma once

#include <faltung/tensor.h>

#include <string>
#include <vector>

#include "classes.h"
#include "json.h"

namespace faltung::cli {

/// One output of one call.
struct Result {
  std::string name;
  Tensor value;
  std::vector<Ranking> top{};  ///< for each row, if classes were asked for
  std::string file{};          ///< where it was saved, if it was
};

/// The best classes if the result has them, and else its first values and its range.
void print(const Result& result);
Json to_json(const Result& result);

}  // namespace faltung::cli
