// From element types to C++ types, and conversion between them.
#pragma once

#include <faltung/tensor.h>

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "graph/element_types.h"

namespace faltung {

using Int = std::int64_t;

float to_float(Half value);
float to_float(BFloat16 value);
// These round to nearest, ties to even.
Half to_half(double value);
BFloat16 to_bfloat16(double value);

/// Calls `f` with a value of the C++ type that stores `dtype`.
template <std::size_t First = 0, class F>
decltype(auto) with_element(DType dtype, const F& f) {
  using T = std::tuple_element_t<First, ElementTypes>;
  static_assert(kElementTypes[First].dtype == dtype_of<T>() &&
                kElementTypes[First].bytes == sizeof(T));
  if constexpr (First + 1 < std::tuple_size_v<ElementTypes>) {
    if (dtype != dtype_of<T>()) return with_element<First + 1>(dtype, f);
  }
  return f(T{});
}

[[noreturn]] void not_computed(DType dtype);

/// The same for a kernel that computes, and so is built only for the types that are computed in.
template <class F>
auto with_number(DType dtype, const F& f) {
  return with_element(dtype, [&]<class T>(T zero) -> decltype(f(float{})) {
    if constexpr (is_computed(dtype_of<T>())) {
      return f(zero);
    } else {
      not_computed(dtype);
    }
  });
}

/// A conversion that is defined for every value: floats saturate to int64 or at the top of
/// uint64, and integers wrap.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_class_v<From>) {
    return convert<To>(to_float(value));
  } else if constexpr (std::is_same_v<To, Half>) {
    return to_half(static_cast<double>(value));
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return to_bfloat16(static_cast<double>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != 0;
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    if (std::isnan(value)) return 0;
    if constexpr (std::is_same_v<To, std::uint64_t>) {
      if (value >= 0) return value < From{0x1p64} ? static_cast<To>(value) : UINT64_MAX;
    }
    if (value >= From{0x1p63}) return static_cast<To>(std::numeric_limits<Int>::max());
    if (value <= From{-0x1p63}) return static_cast<To>(std::numeric_limits<Int>::min());
    return static_cast<To>(static_cast<Int>(value));
  } else {
    return static_cast<To>(value);
  }
}

/// Converts `count` elements.
void convert(const void* from, DType from_type, void* to, DType to_type, Int count);

/// `value` as `dtype`, where that loses nothing but a float's precision; otherwise an Error.
Tensor convert_argument(const Tensor& value, DType dtype);

}  // namespace faltung
