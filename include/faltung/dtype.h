// Element types.
#pragma once

#include <faltung/api.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

namespace FALTUNG_API faltung {

/// The type of a tensor's elements. float16 is stored as such and computed as float32.
enum class DType : std::uint8_t { float32, float64, float16, int64, int32, int8, uint8, boolean };

/// The bits of one float16.
struct Half {
  std::uint16_t bits;
};

/// NumPy's name for the type: "float32", "bool" and so on.
std::string to_string(DType dtype);
/// The type that NumPy calls `name`.
DType parse_dtype(std::string_view name);
/// The bytes of one element.
std::int64_t item_size(DType dtype);
/// Whether the type is float16, float32 or float64.
bool is_float(DType dtype);

/// The element type that the C++ type T stores.
template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, float>) {
    return DType::float32;
  } else if constexpr (std::is_same_v<T, double>) {
    return DType::float64;
  } else if constexpr (std::is_same_v<T, Half>) {
    return DType::float16;
  } else if constexpr (std::is_same_v<T, std::int64_t>) {
    return DType::int64;
  } else if constexpr (std::is_same_v<T, std::int32_t>) {
    return DType::int32;
  } else if constexpr (std::is_same_v<T, std::int8_t>) {
    return DType::int8;
  } else if constexpr (std::is_same_v<T, std::uint8_t>) {
    return DType::uint8;
  } else {
    static_assert(std::is_same_v<T, bool>, "not one of Faltung's element types");
    return DType::boolean;
  }
}

}  // namespace FALTUNG_API faltung
