// Repeats a plan's launches as one, which on CUDA is a CUDA graph.
#pragma once

#include "gpu/context.h"
#include "runtime/device.h"

namespace faltung::gpu {

/// Null if the context's driver records nothing.
std::unique_ptr<Replay> replay_on(Context& context);

}  // namespace faltung::gpu
