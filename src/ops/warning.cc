#include "ops/warning.h"

#include <faltung/warning.h>

#include <cstdio>

#include "ops/variable.h"

namespace faltung {
namespace {

void print_warning(const std::string& message) {
  std::fprintf(stderr, "faltung: warning: %s\n", message.c_str());
}

std::atomic<WarningHandler> warning_handler = print_warning;

}  // namespace

WarningHandler set_warning_handler(WarningHandler handler) {
  return warning_handler.exchange(handler != nullptr ? handler : print_warning);
}

void warn(const std::string& message) {
  const Snapshot::Pause present;
  warning_handler.load()(message);
}

}  // namespace faltung
