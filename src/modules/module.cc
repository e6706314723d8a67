#include "modules/module.h"

#include <dlfcn.h>

#include <filesystem>

#include "graph/check.h"

namespace faltung {

void* module_entry(std::string_view name, const char* entry, std::string_view remedy) {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&module_entry), &library);
  const auto path =
      std::filesystem::path(library.dli_fname).replace_filename(text("libfaltung_{}.so", name));
  void* module = dlopen(path.c_str(), RTLD_NOW);
  void* found = module != nullptr ? dlsym(module, entry) : nullptr;
  if (found == nullptr)
    fail<DeviceError>("cannot load the {} module: {}. {}", name, dlerror(), remedy);
  return found;
}

}  // namespace faltung
