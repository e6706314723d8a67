#include "model_options.h"

#include "json.h"

namespace faltung::cli {

std::vector<Option> DeviceOptions::with(const std::vector<Option>& own) {
  std::vector<Option> options = {
      {.names = "--device",
       .target = &device,
       .help = "One that `faltung devices` lists (default: cpu)",
       .placeholder = "NAME"},
      {.names = "--threads",
       .target = &threads,
       .help = "CPU threads (default: all that this process may use)",
       .placeholder = "N"},
      {.names = "--math",
       .target = &math,
       .help = "How much accuracy may be traded for speed",
       .placeholder = "MODE",
       .choices = {"strict", "default", "fast", "bfloat16"}},
      json_option(json),
  };
  options.insert(options.begin(), own.begin(), own.end());
  return options;
}

std::vector<Option> ModelOptions::with(const std::vector<Option>& own) {
  std::vector<Option> options = DeviceOptions::with(own);
  options.insert(options.begin(),
                 {.names = "MODEL", .target = &path, .help = "An ONNX file", .required = true});
  return options;
}

FunctionOptions DeviceOptions::function_options() const {
  return {.device = device, .threads = threads, .math = parse_math(math)};
}

}  // namespace faltung::cli
