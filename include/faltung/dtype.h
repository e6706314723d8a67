// Element types.
#pragma once

#include <faltung/api.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>

namespace FALTUNG_API faltung {

/// The type of a tensor's elements. float16 and bfloat16 are computed as float32.
enum class DType : std::uint8_t {
  float32,
  float64,
  float16,
  int64,
  int32,
  int8,
  uint8,
  boolean,
  bfloat16,
  uint64,
  int16,
  uint16,
  uint32,
};

/// The bits of one float16.
struct Half {
  std::uint16_t bits;
};
/// The bits of one bfloat16, which are the upper half of a float32's.
struct BFloat16 {
  std::uint16_t bits;
};

/// The C++ type that stores each DType, in the same order.
using ElementTypes =
    std::tuple<float, double, Half, std::int64_t, std::int32_t, std::int8_t, std::uint8_t, bool,
               BFloat16, std::uint64_t, std::int16_t, std::uint16_t, std::uint32_t>;

/// NumPy's name for the type: "float32", "bool" and so on.
std::string to_string(DType dtype);
/// The type that NumPy calls `name`.
DType parse_dtype(std::string_view name);
/// The bytes of one element.
std::int64_t item_size(DType dtype);
/// Whether the type is float16, bfloat16, float32 or float64.
bool is_float(DType dtype);

/// The element type that the C++ type T stores.
template <class T, std::size_t First = 0>
constexpr DType dtype_of() {
  static_assert(First < std::tuple_size_v<ElementTypes>, "not one of Faltung's element types");
  if constexpr (std::is_same_v<T, std::tuple_element_t<First, ElementTypes>>) {
    return static_cast<DType>(First);
  } else {
    return dtype_of<T, First + 1>();
  }
}

}  // namespace FALTUNG_API faltung
