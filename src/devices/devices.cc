// The one place that knows every device.
#include <faltung/selftest.h>

#include <map>

#include "cpu/device.h"
#include "gpu/device.h"
#include "gpu/discovery.h"
#include "gpu/disk_cache.h"
#include "runtime/function_impl.h"
#include "runtime/mutex.h"
#include "selftest/run.h"

namespace faltung {
namespace {

[[noreturn]] void no_such_device(const std::string& name) {
  std::vector<std::string> names;
  for (const DeviceInfo& device : devices()) names.push_back(device.name);
  fail<DeviceError>("there is no device \"{}\"; the devices are: {}", name, join(names, ", "));
}

DevicePtr open_unprobed(const FunctionOptions& options) {
  if (options.device == "cpu") return cpu::open(options);
  if (options.device == "reference") return nullptr;
  if (!gpu::is_gpu(options.device)) no_such_device(options.device);
  gpu::Context& context = gpu::context(options.device);
  return gpu::open(context, context.properties().target, options.math, cpu::open(options));
}

/// Refuses a GPU that computes wrongly. Only a pass is kept on disk, so a mended driver needs no
/// cleaning up after.
void probe(const std::string& name) {
  const gpu::Context& context = gpu::context(name);
  // A signal handler may run between the probe's steps, and would deadlock on a plain mutex.
  static auto& all = *new Cache<std::map<const gpu::Context*, std::string>>;
  const auto access = all.lock();
  auto& faults = *access;
  if (!faults.contains(&context)) {
    const std::string key = text("probe of {}\n{}", version(), context.properties().identity);
    const bool has_passed = gpu::read_cached(key).has_value();
    const std::string fault = has_passed ? "" : probe_fault(open_unprobed({.device = name}));
    if (!has_passed && fault.empty()) gpu::write_cached(key, "");
    faults[&context] = fault;
  }
  if (faults[&context].empty()) return;
  fail<DeviceError>(
      "{0} ({1}) is refused, as it computes wrongly: {2}. `faltung selftest --device {0}` gives a "
      "full report",
      context.name(), gpu::describe(name).description, faults[&context]);
}

}  // namespace

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> all = {cpu::describe(),
                                 {"reference", "plain float64 loops, for checking"}};
  std::ranges::move(gpu::devices(), std::back_inserter(all));
  return all;
}

DevicePtr open_device(const FunctionOptions& options) {
  if (gpu::is_gpu(options.device)) probe(options.device);
  return open_unprobed(options);
}

const DeviceMemory& DeviceMemory::named(const std::string& device) {
  if (device == "cpu" || device == "reference") return host();
  if (!gpu::is_gpu(device)) no_such_device(device);
  return gpu::context(device);
}

Selftest selftest(const SelftestOptions& options) {
  return in_context("selftest", [&] {
    const std::string& name = options.device;
    check_threads(options.threads);
    const DevicePtr device =
        open_unprobed({.device = name, .threads = options.threads, .math = options.math});
    if (!device) fail("the reference has nothing to be compared with; choose another device");
    const bool is_gpu = gpu::is_gpu(name);
    Selftest report =
        run_selftest(device, !is_gpu || gpu::context(name).properties().target.float64, options);
    report.device = is_gpu ? gpu::describe(name) : cpu::describe();
    return report;
  });
}

std::string version() { return FALTUNG_VERSION; }

}  // namespace faltung
