#include "selftest/run.h"

#include "runtime/float_mode.h"
#include "runtime/verify/checks.h"
#include "selftest/cases.h"
#include "selftest/guarded.h"

namespace faltung {
namespace {

Selftest::Case run_case(const KernelCase& kernel_case, const DevicePtr& device, Math math) {
  const FloatMode mode;
  auto [graph, arguments] = kernel_case.graph_and_arguments();
  Verification report;
  try {
    check_steps({std::move(graph), std::move(arguments), guarded(device), math}, report);
  } catch (const DeviceError&) {
    throw;
  } catch (const Error& error) {
    return {kernel_case.name, error.what(), report.steps};
  }
  return {kernel_case.name, report.ok ? "" : report.fault->message, report.steps};
}

}  // namespace

Selftest run_selftest(const DevicePtr& device, bool has_float64, const SelftestOptions& options) {
  std::vector<KernelCase> cases = kernel_cases();
  std::erase_if(cases, [&](const KernelCase& each) {
    return each.name.find(options.only) == std::string::npos ||
           (each.is_cpu_only && device->name() != "cpu") || (each.needs_float64() && !has_float64);
  });
  if (cases.empty()) fail("no case for {} has \"{}\" in its name", device->name(), options.only);
  Selftest report;
  for (const KernelCase& each : cases) {
    try {
      report.cases.push_back(run_case(each, device, options.math));
    } catch (const DeviceError& error) {
      report.cases.push_back({each.name, error.what()});
    }
    report.ok &= report.cases.back().fault.empty();
    if (options.progress) {
      options.progress(report.cases.back(), static_cast<int>(report.cases.size()),
                       static_cast<int>(cases.size()));
    }
  }
  return report;
}

std::string probe_fault(const DevicePtr& device) {
  for (const KernelCase& each : kernel_cases()) {
    if (!each.is_probe) continue;
    const Selftest::Case done = run_case(each, device, Math::standard);
    if (!done.fault.empty()) return text("in the case \"{}\", {}", done.name, done.fault);
  }
  return {};
}

std::string to_string(const Selftest& report) {
  std::string faults;
  int failed = 0;
  int steps = 0;
  for (const Selftest::Case& each : report.cases) {
    steps += each.steps;
    if (each.fault.empty()) continue;
    faults += text("FAILED {}\n  {}\n", each.name, each.fault);
    ++failed;
  }
  return text("faltung {}, selftest of {}: {}\n{}{}\n", version(), report.device.name,
              report.device.description, faults,
              report.ok ? text("ok: {} cases, with {} steps, agree with the reference",
                               report.cases.size(), steps)
                        : text("FAILED: {} of {} cases", failed, report.cases.size()));
}

}  // namespace faltung
