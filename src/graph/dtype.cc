#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "graph/check.h"
#include "graph/device_memory.h"

namespace faltung {
namespace {

/// The bits of the nearest value of a 16-bit float type with this many bits of fraction.
std::uint16_t nearest_bits(double value, int fraction_bits) {
  const int one = 1 << fraction_bits;
  const int infinity = 0x8000 - one;
  const int least_exponent = 2 - 0x4000 / one;
  const double magnitude = std::abs(value);
  int bits = infinity;
  if (std::isnan(value)) {
    bits += one / 2;
  } else if (!std::isinf(value)) {
    // Count units in the last place. A count that rounds up to 2 * one carries into the exponent.
    const int exponent =
        magnitude == 0 ? least_exponent : std::max(std::ilogb(magnitude), least_exponent);
    const double units = std::nearbyint(std::ldexp(magnitude, fraction_bits - exponent));
    bits = std::min((exponent - least_exponent) * one + static_cast<int>(units), infinity);
  }
  return static_cast<std::uint16_t>(bits + (std::signbit(value) ? 0x8000 : 0));
}

}  // namespace

std::string to_string(DType dtype) { return std::string(type_info(dtype).name); }

DType parse_dtype(std::string_view name) {
  std::array<std::string_view, kElementTypes.size()> names;
  std::ranges::transform(kElementTypes, names.begin(), &ElementType::name);
  return parse_enum<DType>("dtype", name, names);
}

Int item_size(DType dtype) { return type_info(dtype).bytes; }
bool is_float(DType dtype) { return type_info(dtype).is_float(); }

void not_computed(DType dtype) { bug("{} reached a kernel that computes", dtype); }

float to_float(Half value) {
  const std::uint32_t exponent = (value.bits >> 10U) & 0x1fU;
  const std::uint32_t fraction = value.bits & 0x3ffU;
  const std::uint32_t rebiased = exponent == 0x1f ? 0xffU : exponent + 127 - 15;
  const float magnitude = exponent == 0 ? static_cast<float>(fraction) * 0x1p-24F
                                        : std::bit_cast<float>(rebiased << 23U | fraction << 13U);
  return (value.bits & 0x8000U) != 0 ? -magnitude : magnitude;
}

float to_float(BFloat16 value) { return std::bit_cast<float>(std::uint32_t{value.bits} << 16U); }

Half to_half(double value) { return {nearest_bits(value, 10)}; }
BFloat16 to_bfloat16(double value) { return {nearest_bits(value, 7)}; }

void convert(const void* from, DType from_type, void* to, DType to_type, Int count) {
  with_element(from_type, [&]<class From>(From) {
    with_element(to_type, [&]<class To>(To) {
      const auto* source = static_cast<const From*>(from);
      auto* target = static_cast<To*>(to);
      for (Int i = 0; i < count; ++i) target[i] = convert<To>(source[i]);
    });
  });
}

Tensor widen(const Tensor& value) { return convert_argument(value, widened_type(value.dtype())); }

Tensor convert_argument(const Tensor& value, DType dtype) {
  if (!value) fail("the tensor holds nothing");
  if (value.dtype() == dtype) return value;
  if (is_float(dtype)) return on_host(value).astype(dtype);
  if (is_float(value.dtype())) {
    fail("got {} where {} is expected; floats are not converted to integers", value.dtype(), dtype);
  }
  const Tensor wide = on_host(value).astype(DType::int64);
  const ElementType& type = type_info(dtype);
  for (const Int given : wide.values<Int>()) {
    const auto magnitude = static_cast<std::uint64_t>(given);
    if (given < 0 && value.dtype() != DType::uint64) {
      if (given < type.lowest()) fail("the value {} does not fit in {}", given, dtype);
    } else if (magnitude > type.highest()) {
      fail("the value {} does not fit in {}", magnitude, dtype);
    }
  }
  return wide.astype(dtype);
}

}  // namespace faltung
