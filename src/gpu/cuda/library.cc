#include "gpu/cuda/library.h"

#include <dlfcn.h>
#include <link.h>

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

void Library::open_part(const std::string& soname) const {
  link_map* own = nullptr;
  const std::string path =
      dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&own)) == 0 ? own->l_name : "";
  const std::string beside = path.substr(0, path.rfind('/') + 1) + soname;
  if (dlopen(beside.c_str(), RTLD_NOW) != nullptr) return;
  const std::string why = dlerror();
  if (dlopen(soname.c_str(), RTLD_NOW) == nullptr)
    fail<DeviceError>("{} needs {}, which cannot be opened ({})", soname_, soname, why);
}

}  // namespace faltung::gpu::cuda
