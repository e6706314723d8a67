// Runs a command list on a context.
#pragma once

#include "gpu/command_list.h"
#include "gpu/context.h"
#include "runtime/device.h"

namespace faltung::gpu {

/// Its kernels are built when it first runs, so that looking at a plan builds nothing. The caller
/// has the context's queue.
std::function<void(const Launch&)> launcher(Context& context, std::vector<Command> commands,
                                            const Node& node);

}  // namespace faltung::gpu
