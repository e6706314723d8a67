// Finding GPUs through their drivers' modules.
#pragma once

#include <faltung/function.h>

#include "gpu/context.h"

namespace faltung::gpu {

/// Those of every driver that is installed and works.
std::vector<DeviceInfo> devices();

/// Whether the name is one such as "opencl" or "cuda:1".
bool is_gpu(std::string_view name);
// These are a DeviceError that says what is missing, if there is no such device.
DeviceInfo describe(std::string_view name);
Context& context(std::string_view name);

}  // namespace faltung::gpu
