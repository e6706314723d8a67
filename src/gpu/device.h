// A GPU as a device that plans run on.
#pragma once

#include "gpu/context.h"
#include "runtime/device.h"

namespace faltung::gpu {

/// `host` runs the few steps that a GPU does not. Kernels are made for `target`, which asks no more
/// than that of the context.
DevicePtr open(Context& context, Target target, Math math, DevicePtr host);

}  // namespace faltung::gpu
