// Runs a Loop on any device, by repeating the schedule of its body.
#pragma once

#include "runtime/schedule.h"

namespace faltung {

/// Whether the node is a loop with something to repeat. Any other loop is unrolled.
bool repeats(const Node& node);

struct LoopKernel {
  /// Its operands are those of the loop, and then these weights.
  Kernel kernel;
  std::vector<std::shared_ptr<Weight>> weights;
};

/// The operands that are `fixed` become a part of the body, so that they are packed only once.
LoopKernel loop_kernel(const Node& node, const std::vector<bool>& fixed, const DevicePtr& device,
                       Math math);

}  // namespace faltung
