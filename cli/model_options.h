// The options of every command that opens a device.
#pragma once

#include <faltung/function.h>

#include <optional>
#include <string>
#include <vector>

#include "command.h"

namespace faltung::cli {

struct DeviceOptions {
  std::string device = FunctionOptions{}.device;
  std::optional<int> threads;
  std::string math = to_string(FunctionOptions{}.math);
  bool json = false;

  /// The command's `own` options, then --device, --threads, --math and --json.
  std::vector<Option> with(const std::vector<Option>& own);
  FunctionOptions function_options() const;
};

struct ModelOptions : DeviceOptions {
  std::string path;

  /// MODEL, and then the rest.
  std::vector<Option> with(const std::vector<Option>& own);
};

}  // namespace faltung::cli
