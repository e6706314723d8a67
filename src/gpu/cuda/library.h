// NVIDIA's libraries are opened at run time, so that an error can name the one that is missing.
#pragma once

#include "graph/check.h"

namespace faltung::gpu::cuda {

/// The base of a struct whose members are a library's functions. It is never closed.
class Library {
 protected:
  /// Opens it as the loader would for a program. One that the process has loaded already is shared.
  Library(std::string_view title, std::string soname);
  void* find(const char* symbol) const;
  /// Opens a library that this one will ask the loader for, by preference from its own folder.
  void open_part(const std::string& soname) const;

 private:
  std::string soname_;
  void* handle_;
};

/// The one instance of such a struct. A DeviceError if the library or a function is missing.
template <class Functions>
const Functions& loaded() {
  static const auto* const functions = new Functions;
  return *functions;
}

// NVIDIA's headers rename functions with macros (cuMemAlloc is cuMemAlloc_v2), which quoting in a
// second step takes into account.
#define FALTUNG_QUOTED(name) #name
// NOLINTBEGIN(bugprone-macro-parentheses)
#define FALTUNG_IMPORT(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(find(FALTUNG_QUOTED(name)))
// NOLINTEND(bugprone-macro-parentheses)

/// Calls a function of a library, whose `check` turns a failure into a DeviceError.
#define FALTUNG_CALL(Functions, name, ...) \
  loaded<Functions>().check(loaded<Functions>().name(__VA_ARGS__), #name)

}  // namespace faltung::gpu::cuda
