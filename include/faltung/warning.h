// What is worth telling the user, but is no error.
#pragma once

#include <faltung/api.h>

#include <string>

namespace FALTUNG_API faltung {

/// It runs on the thread that found the cause. If it throws, the operation ends with that.
using WarningHandler = void (*)(const std::string& message);
/// Sends all warnings to this handler, and returns the one before it. At first they go to stderr.
WarningHandler set_warning_handler(WarningHandler handler);

}  // namespace FALTUNG_API faltung
