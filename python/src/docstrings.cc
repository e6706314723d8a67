// The docstrings, which the build takes from the comments of the public headers.
#include <map>

#include "bind.h"

namespace faltung::python {

const char* doc(std::string_view name) {
  static const std::map<std::string_view, const char*> table = {
#include "docstrings.inc"
  };
  const auto found = table.find(name);
  return found == table.end() ? "" : found->second;
}

}  // namespace faltung::python
