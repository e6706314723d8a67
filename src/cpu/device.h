#pragma once

#include "runtime/device.h"

namespace faltung::cpu {

DeviceInfo describe();
DevicePtr open(const FunctionOptions& options);

}  // namespace faltung::cpu
