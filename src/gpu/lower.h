// From a node to the commands of a GPU.
#pragma once

#include "gpu/command_list.h"
#include "runtime/device.h"

namespace faltung::gpu {

/// Whether a GPU runs this composite as it is.
bool has_kernel(const Node& node);

/// Whether the node's work is serial, or leaves the process, and so is left to the CPU.
bool runs_on_host(const Node& node);

/// The commands for any other node of an optimised graph.
Lowered lower(const Node& node, const Placement& placement, const Target& target, Math math);

}  // namespace faltung::gpu
