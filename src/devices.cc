// The one place that knows every device.
#include "cpu/device.h"
#include "runtime/device.h"

namespace faltung {

std::vector<DeviceInfo> devices() {
  return {cpu::describe(), {"reference", "plain float64 loops, for checking"}};
}

DevicePtr open_device(const FunctionOptions& options) {
  if (options.device == "cpu") return cpu::open(options);
  if (options.device == "reference") return nullptr;
  std::vector<std::string> names;
  for (const DeviceInfo& device : devices()) names.push_back(device.name);
  fail<DeviceError>("there is no device \"{}\"; the devices are: {}", options.device,
                    join(names, ", "));
}

// Both devices use the host's memory.
std::string Tensor::device() const { return "cpu"; }

Tensor Tensor::to(const std::string& device) const {
  open_device({.device = device});
  return *this;
}

std::string version() { return FALTUNG_VERSION; }

}  // namespace faltung
