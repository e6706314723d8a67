#include <array>
#include <bit>
#include <cmath>

#include "graph/check.h"
#include "graph/device_memory.h"

namespace faltung {
namespace {

constexpr std::array<std::string_view, 8> kNames = {"float32", "float64", "float16", "int64",
                                                    "int32",   "int8",    "uint8",   "bool"};

}  // namespace

std::string to_string(DType dtype) { return std::string(kNames[static_cast<std::size_t>(dtype)]); }

DType parse_dtype(std::string_view name) { return parse_enum<DType>("dtype", name, kNames); }

Int item_size(DType dtype) {
  return with_element(dtype, [](auto value) { return Int{sizeof(value)}; });
}

bool is_float(DType dtype) {
  return dtype == DType::float32 || dtype == DType::float64 || dtype == DType::float16;
}

float to_float(Half value) {
  const std::uint32_t exponent = (value.bits >> 10U) & 0x1fU;
  const std::uint32_t fraction = value.bits & 0x3ffU;
  const std::uint32_t rebiased = exponent == 0x1f ? 0xffU : exponent + 127 - 15;
  const float magnitude = exponent == 0 ? static_cast<float>(fraction) * 0x1p-24F
                                        : std::bit_cast<float>(rebiased << 23U | fraction << 13U);
  return (value.bits & 0x8000U) != 0 ? -magnitude : magnitude;
}

Half to_half(double value) {
  const double magnitude = std::abs(value);
  int bits = 0x7c00;  // infinity
  if (std::isnan(value)) {
    bits = 0x7e00;
  } else if (magnitude < 65520) {
    // Count units in the last place. A count that rounds up to 2048 carries into the exponent.
    const int exponent = magnitude < 0x1p-14 ? -14 : std::ilogb(magnitude);
    const double units = std::nearbyint(std::ldexp(magnitude, 10 - exponent));
    bits = (exponent + 14) * 1024 + static_cast<int>(units);
  }
  return {static_cast<std::uint16_t>(bits + (std::signbit(value) ? 0x8000 : 0))};
}

void convert(const void* from, DType from_type, void* to, DType to_type, Int count) {
  with_element(from_type, [&]<class From>(From) {
    with_element(to_type, [&]<class To>(To) {
      const auto* source = static_cast<const From*>(from);
      auto* target = static_cast<To*>(to);
      for (Int i = 0; i < count; ++i) target[i] = convert<To>(source[i]);
    });
  });
}

Tensor convert_argument(const Tensor& value, DType dtype) {
  if (!value) fail("the tensor holds nothing");
  if (value.dtype() == dtype) return value;
  if (is_float(dtype)) return on_host(value).astype(dtype);
  if (is_float(value.dtype())) {
    fail("got {} where {} is expected; floats are not converted to integers", value.dtype(), dtype);
  }
  const Tensor before = on_host(value).astype(DType::int64);
  Tensor converted = before.astype(dtype);
  const Tensor after = converted.astype(DType::int64);
  const auto given = before.values<Int>();
  const auto lost = std::ranges::mismatch(given, after.values<Int>()).in1;
  if (lost != given.end()) fail("the value {} does not fit in {}", *lost, dtype);
  return converted;
}

}  // namespace faltung
