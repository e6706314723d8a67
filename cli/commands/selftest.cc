// faltung selftest
#include <faltung/selftest.h>

#include <memory>

#include "command.h"
#include "json.h"
#include "model_options.h"

namespace faltung::cli {
namespace {

struct Settings {
  DeviceOptions common;
  std::string only;
};

void print_json(const Selftest& result) {
  std::vector<Json> cases;
  for (const auto& [name, fault, steps] : result.cases) {
    cases.push_back(Json::object(
        {{"name", name}, {"ok", fault.empty()}, {"fault", fault}, {"steps", Int{steps}}}));
  }
  Json::object({{"ok", result.ok},
                {"version", version()},
                {"device", result.device.name},
                {"description", result.device.description},
                {"cases", cases}})
      .print();
}

Status run_cases(const Settings& settings) {
  const auto progress = [](const Selftest::Case& done, int number, int total) {
    report(fmt::format("{:>3}/{} {:<6} {}", number, total, done.fault.empty() ? "ok" : "FAILED",
                       done.name));
  };
  const FunctionOptions options = settings.common.function_options();
  const Selftest result =
      selftest({options.device, options.threads, options.math, settings.only, progress});
  if (settings.common.json) {
    print_json(result);
  } else {
    fmt::print("{}", to_string(result));
  }
  return result.ok ? Status::done : Status::check_failed;
}

}  // namespace

Command selftest_command() {
  const auto settings = std::make_shared<Settings>();
  return {.name = "selftest",
          .summary = "Check every kernel of a device against the reference",
          .example = "faltung selftest --device opencl",
          .options = settings->common.with({{.names = "--only",
                                             .target = &settings->only,
                                             .help = "Run only the cases whose names hold this",
                                             .placeholder = "TEXT"}}),
          .run = [settings] { return run_cases(*settings); }};
}

}  // namespace faltung::cli
