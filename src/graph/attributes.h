// Walking over the members of an operation's struct. Equality and the binding of sizes come from
// this, so neither can overlook a member.
#pragma once

#include <faltung/size.h>

#include <optional>
#include <type_traits>
#include <variant>

namespace faltung {

struct AnyMember {
  template <class T>
  operator T() const;
};

/// The number of members of a plain struct: the most values that its braces take.
template <class T, class... Members>
constexpr std::size_t member_count() {
  if constexpr (requires { T{Members{}..., AnyMember{}}; }) {
    return member_count<T, Members..., AnyMember>();
  } else {
    return sizeof...(Members);
  }
}

/// Calls `f` with each number, string, size and pointer inside x, and with the length of each list.
template <class T, class F>
void for_each_attribute(T& x, const F& f) {
  using Plain = std::remove_const_t<T>;
  const auto each = [&](auto&... members) { (for_each_attribute(members, f), ...); };
  constexpr bool kIsString = requires { typename Plain::traits_type; };
  if constexpr (!kIsString && requires { x.begin(); }) {
    f(x.size());
    for (auto& item : x) each(item);
  } else if constexpr (requires { x.has_value(); }) {
    f(x.has_value());
    if (x) each(*x);
  } else if constexpr (requires { x.valueless_by_exception(); }) {
    f(x.index());
    std::visit(each, x);
  } else if constexpr (!std::is_aggregate_v<Plain>) {
    f(x);
  } else {
    constexpr std::size_t kCount = member_count<Plain>();
    static_assert(kCount <= 7, "add a line below for a struct with this many members");
    // clang-format off
    if constexpr (kCount == 1) { auto& [a] = x; each(a); }
    if constexpr (kCount == 2) { auto& [a, b] = x; each(a, b); }
    if constexpr (kCount == 3) { auto& [a, b, c] = x; each(a, b, c); }
    if constexpr (kCount == 4) { auto& [a, b, c, d] = x; each(a, b, c, d); }
    if constexpr (kCount == 5) { auto& [a, b, c, d, e] = x; each(a, b, c, d, e); }
    if constexpr (kCount == 6) { auto& [a, b, c, d, e, g] = x; each(a, b, c, d, e, g); }
    if constexpr (kCount == 7) { auto& [a, b, c, d, e, g, h] = x; each(a, b, c, d, e, g, h); }
    // clang-format on
  }
}

}  // namespace faltung
