// Convolutions through the driver's library, which is cuDNN. It is given only the plainest form of
// a problem: one layout, equal padding on both sides, and no flip. Generated kernels before and
// after it make up the difference.
#pragma once

#include "gpu/command_list.h"
#include "gpu/context.h"
#include "runtime/device.h"

namespace faltung::gpu {

/// A convolution as a problem for the library, and what runs around it. It takes no driver to make.
struct LibraryCall {
  ConvProblem problem;
  std::array<Ref, Convolution::kRoles> buffers;
  /// Its commands run before the library, and has the scratch of the whole step.
  Lowered lowered;
  std::vector<Command> after;
};

/// The ways to give a node to the library, from the most fused to the least. None if the node is no
/// convolution, or has sizes that the library cannot be told.
std::vector<LibraryCall> library_calls(const Node& node, const Target& target, Math math);

struct LibraryStep {
  /// Null if generated kernels are to serve the node.
  std::function<void(const Launch&)> run{};
  /// All but its commands, which `run` has.
  Lowered lowered{};
  bool uses_tf32 = false;
  /// If the library was asked and declined, its reason.
  std::string refusal{};
};

/// An Error if the node asks for the algorithm `cudnn` and cannot have it.
LibraryStep through_library(Context& context, const Node& node, const Target& target, Math math);

}  // namespace faltung::gpu
