#pragma once

#include <string>

namespace faltung {

/// It may run any of the user's code, and throw.
void warn(const std::string& message);

}  // namespace faltung
