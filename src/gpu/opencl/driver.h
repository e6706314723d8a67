#pragma once

#include "gpu/driver.h"
#include "gpu/opencl/api.h"

namespace faltung::gpu::opencl {

/// `description` tells the device and its driver from any other.
std::unique_ptr<Driver> open(cl_device_id device, const std::string& description);

}  // namespace faltung::gpu::opencl
