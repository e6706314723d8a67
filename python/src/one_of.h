// String options, whose values the stubs list as a Literal.
#pragma once

#include "convert.h"

namespace faltung::python {

template <std::size_t N>
struct Literal {
  char text[N]{};
  consteval Literal(const char (&value)[N]) { std::copy_n(value, N, text); }
};

template <Literal... Values>
struct OneOf : std::string {
  /// The values are in the order of the enumeration. `option` names the argument in an error.
  template <class Enum>
  Enum as(std::string_view option) const {
    return parse_enum<Enum>(option, *this, {Values.text...});
  }
};

template <Literal... Values>
struct Convert<OneOf<Values...>> {
  static constexpr auto Name =
      const_name("typing.Literal[") +
      nb::detail::concat((const_name("'") + const_name(Values.text) + const_name("'"))...) +
      const_name("]");
  static OneOf<Values...> load(nb::handle value) { return {python::load<std::string>(value)}; }
};

using InterpolationName = OneOf<"nearest", "linear", "cubic">;
using MathName = OneOf<"strict", "default", "fast", "bfloat16">;
using AlgorithmName = OneOf<"auto", "direct", "gemm", "winograd", "winograd_fp16", "fft", "cudnn">;

}  // namespace faltung::python
