// Throwing errors with formatted messages.
#pragma once

#include <faltung/error.h>
#include <faltung/expr.h>
#include <fmt/core.h>

#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace faltung {

/// One of our types, which messages print through its `to_string`.
template <class T>
concept Printable = !std::is_arithmetic_v<T> && requires(const T& value) {
  { to_string(value) } -> std::same_as<std::string>;
} && !std::is_convertible_v<T, std::string_view>;

template <class T>
decltype(auto) printable(const T& value) {
  if constexpr (std::same_as<T, Extents>) {
    return faltung::to_string(value);
  } else if constexpr (Printable<T>) {
    return to_string(value);
  } else {
    return value;
  }
}

/// A format string, which the compiler checks against the arguments.
template <class... Args>
using Format = fmt::format_string<decltype(printable(std::declval<const Args&>()))...>;

/// fmt::format, for our types too.
template <class... Args>
std::string text(Format<Args...> format, const Args&... args) {
  return fmt::format(format, printable(args)...);
}

/// The items with a separator between them.
template <class Items>
std::string join(const Items& items, std::string_view separator = ",") {
  std::string result;
  bool first = true;
  for (const auto& item : items) {
    result += text("{}{}", std::exchange(first, false) ? "" : separator, item);
  }
  return result;
}

template <class E = Error, class... Args>
[[noreturn, gnu::cold]] void fail(Format<Args...> format, const Args&... args) {
  throw E(text(format, args...));
}

/// A fault of ours, as opposed to the user's.
template <class... Args>
[[noreturn, gnu::cold]] void bug(Format<Args...> format, const Args&... args) {
  throw Error("internal error, please report it: " + text(format, args...));
}

/// The enumerator whose name is `name`, given the names in the enumeration's order.
template <class Enum, class Names = std::initializer_list<std::string_view>>
Enum parse_enum(std::string_view what, std::string_view name, const Names& names) {
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (std::data(names)[i] == name) return static_cast<Enum>(i);
  }
  fail("{} \"{}\" is not one of: {}", what, name, join(names, ", "));
}

/// Runs `build`, and starts the message of any error with the name of the user's operation.
template <class Build>
auto in_context(std::string_view operation, const Build& build) {
  try {
    return build();
  } catch (Error& error) {
    const std::string prefix = text("{}: ", operation);
    if (!std::string_view(error.what()).starts_with(prefix)) error.add_context(prefix);
    throw;
  }
}

}  // namespace faltung
