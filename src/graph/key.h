#pragma once

#include <faltung/size.h>

#include <memory>
#include <string>
#include <type_traits>

#include "graph/size_trace.h"

namespace faltung {

class Op;

/// A record of values, for comparing and hashing. Two keys are equal if the values were.
struct Key {
  std::string bytes;
  /// The sizes that are not constants, which must be compared as sizes.
  Shape unknown;

  template <class T>
    requires std::is_scalar_v<T>
  void add(T value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void add(const std::string& text) {
    add(text.size());
    bytes += text;
  }
  void add(const Size& size) {
    add(is_constant(size));
    add(SizeTrace::peek(size));
    if (!is_constant(size)) unknown.push_back(size);
  }
  /// The operation's kind and attributes.
  void add(const std::shared_ptr<const Op>& op);
  /// Any other object counts by its address.
  template <class T>
  void add(const std::shared_ptr<T>& object) {
    add(static_cast<const void*>(object.get()));
  }

  bool operator==(const Key&) const = default;
};

}  // namespace faltung
