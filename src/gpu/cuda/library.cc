#include "gpu/cuda/library.h"

#include <dlfcn.h>

namespace faltung::gpu::cuda {

Library::Library(std::string_view title, std::string soname)
    : soname_(std::move(soname)), handle_(dlopen(soname_.c_str(), RTLD_NOW)) {
  if (handle_ == nullptr) {
    fail<DeviceError>("{} is missing ({}). Install it, or add the folder of {} to LD_LIBRARY_PATH",
                      title, dlerror(), soname_);
  }
}

void* Library::find(const char* symbol) const {
  void* function = dlsym(handle_, symbol);
  if (function == nullptr) fail<DeviceError>("{} is too old: it has no {}", soname_, symbol);
  return function;
}

}  // namespace faltung::gpu::cuda
