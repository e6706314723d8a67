// The options of every command that compiles a model.
#pragma once

#include <faltung/function.h>

#include <optional>
#include <string>
#include <vector>

#include "command.h"

namespace faltung::cli {

struct ModelOptions {
  std::string path;
  std::string device = FunctionOptions{}.device;
  std::optional<int> threads;
  std::string math = to_string(FunctionOptions{}.math);
  bool json = false;

  /// MODEL, then the command's `own` options, then --device, --threads, --math and --json.
  std::vector<Option> with(const std::vector<Option>& own);
  FunctionOptions function_options() const;
};

}  // namespace faltung::cli
