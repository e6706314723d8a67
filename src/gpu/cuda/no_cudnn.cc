// Takes the place of cudnn.cc in a build that has no headers for it.
#include "gpu/cuda/cudnn.h"

namespace faltung::gpu::cuda {

std::string cudnn_version() { fail<DeviceError>("Faltung was built without cuDNN 9's headers"); }

Planner open_cudnn(const Queue& /*queue*/) { bug("there is no cuDNN to open"); }

}  // namespace faltung::gpu::cuda
