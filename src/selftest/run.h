// Running the kernel cases on a device.
#pragma once

#include <faltung/selftest.h>

#include "runtime/device.h"

namespace faltung {

/// All of the report but its `device`.
Selftest run_selftest(const DevicePtr& device, bool has_float64, const SelftestOptions& options);

/// The first wrong result among the few cases of the probe; empty if there is none. A device that
/// cannot run them at all is a DeviceError.
std::string probe_fault(const DevicePtr& device);

}  // namespace faltung
