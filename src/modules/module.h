// Modules: libraries that lie beside this one and are loaded on demand, so that it needs none of
// their dependencies.
#pragma once

#include <string_view>

namespace faltung {

/// The function `entry` of libfaltung_<name>.so. If that cannot be loaded, a DeviceError that gives
/// the loader's reason, and then the `remedy`.
void* module_entry(std::string_view name, const char* entry, std::string_view remedy);

}  // namespace faltung
