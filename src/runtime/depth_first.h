// Fusion across layers: neighbouring steps run in turn on bands of their data.
#pragma once

#include "runtime/memory_planner.h"
#include "runtime/schedule.h"

namespace faltung {

/// Joins the chains of tasks that the device runs faster in bands. An arena place's index is that
/// of its lifetime.
void fuse_depth_first_chains(std::vector<Schedule::Task>& tasks, std::vector<Lifetime>& lifetimes,
                             const Device& device);

}  // namespace faltung
