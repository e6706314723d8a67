// From element types to C++ types, and conversion between them.
#pragma once

#include <faltung/tensor.h>

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace faltung {

using Int = std::int64_t;

float to_float(Half value);
/// Rounds to nearest, ties to even.
Half to_half(double value);

/// Calls `f` with a value of the C++ type that stores `dtype`.
template <class F>
decltype(auto) with_element(DType dtype, const F& f) {
  switch (dtype) {
    case DType::float32: return f(float{});
    case DType::float64: return f(double{});
    case DType::float16: return f(Half{});
    case DType::int64: return f(std::int64_t{});
    case DType::int32: return f(std::int32_t{});
    case DType::int8: return f(std::int8_t{});
    case DType::uint8: return f(std::uint8_t{});
    case DType::boolean: break;
  }
  return f(bool{});
}

/// A conversion that is defined for every value: floats saturate to int64, and integers wrap.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<From, Half>) {
    return convert<To>(to_float(value));
  } else if constexpr (std::is_same_v<To, Half>) {
    return to_half(static_cast<double>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != 0;
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    if (std::isnan(value)) return 0;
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
