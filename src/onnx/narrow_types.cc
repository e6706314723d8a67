#include "onnx/narrow_types.h"

#include <faltung/array.h>
#include <faltung/elementwise.h>

#include <array>
#include <bit>
#include <cmath>
#include <map>

#include "functions/bitwise.h"
#include "graph/check.h"

namespace faltung::onnx {
namespace {

using Kind = NarrowType::Kind;

constexpr auto kNarrowTypes = std::to_array<NarrowType>({
    {17, Kind::no_infinity, 8, 3, 7},
    {18, Kind::unsigned_zero, 8, 3, 8},
    {19, Kind::ieee, 8, 2, 15},
    {20, Kind::unsigned_zero, 8, 2, 16},
    {21, Kind::unsigned_integer, 4},
    {22, Kind::signed_integer, 4},
    {23, Kind::finite, 4, 1, 1},
    {24, Kind::power_of_two, 8, 0, 127},
    {25, Kind::unsigned_integer, 2},
    {26, Kind::signed_integer, 2},
    {27, Kind::finite, 6, 3, 1},
    {28, Kind::finite, 6, 2, 3},
});

Expr bits_of(const Expr& x) { return bit_cast(x.astype(DType::float32), DType::int32); }

/// The float32 with the exponent of these bits, and no sign or mantissa.
Expr power_of(const Expr& bits) {
  return bit_cast(bitwise_and(bits, full({}, 0x7f800000, DType::int32)), DType::float32);
}

/// It is computed on the bits, since a device may flush the smallest power, which is subnormal.
Expr round_to_power(const Expr& x, bool saturate, std::string_view mode) {
  constexpr Int kUnit = 1 << 23;
  const Expr size = bitwise_and(bits_of(x), full({}, INT32_MAX, DType::int32));
  const Int carry = mode == "up" ? kUnit - 1 : (mode == "nearest" ? kUnit / 2 : 0);
  const Expr exponent = floor_divide(minimum(size, 255 * kUnit) + carry, kUnit);
  const Expr bits = maximum(minimum(exponent, 254) * kUnit, kUnit / 2);
  const Expr is_lost =
      saturate ? isnan(x) : logical_or(greater(exponent, 254), less(size, kUnit / 2));
  return bit_cast(where(is_lost, 0x7fc00000, bits), DType::float32);
}

}  // namespace

const NarrowType* NarrowType::find(Int number) {
  const auto* found = std::ranges::find(kNarrowTypes, number, &NarrowType::number);
  return found != kNarrowTypes.end() ? found : nullptr;
}

DType NarrowType::wide() const {
  if (kind == Kind::signed_integer) return DType::int8;
  return kind == Kind::unsigned_integer ? DType::uint8 : DType::float32;
}

double NarrowType::value(unsigned code) const {
  const int top = 1 << (bits - 1);
  const int whole = static_cast<int>(code);
  if (kind == Kind::unsigned_integer) return whole;
  if (kind == Kind::signed_integer) return whole < top ? whole : whole - 2 * top;
  if (kind == Kind::power_of_two) return whole == 255 ? NAN : std::ldexp(1.0, whole - bias);
  const int size = whole % top;
  const int one = 1 << mantissa;
  double result = size < one ? std::ldexp(size, 1 - bias - mantissa)
                             : std::ldexp(one + size % one, size / one - bias - mantissa);
  if (kind == Kind::ieee && size >= top - one) result = size == top - one ? INFINITY : NAN;
  if (kind == Kind::no_infinity && size == top - 1) result = NAN;
  if (kind == Kind::unsigned_zero && whole == top) result = NAN;
  return whole < top ? result : -result;
}

double NarrowType::highest() const {
  double most = 0;
  for (unsigned code = 0; code < 1U << bits; ++code) {
    if (std::isfinite(value(code))) most = std::max(most, value(code));
  }
  return most;
}

double NarrowType::lowest() const {
  if (kind == Kind::signed_integer) return -highest() - 1;
  return kind == Kind::unsigned_integer ? 0 : -highest();
}

Tensor NarrowType::unpack(const Tensor& bytes, int stride, const Extents& shape) const {
  const Int count = element_count(to_shape(shape)).value();
  if (const Int needed = ceil_div(count * stride, 8); bytes.size() != needed)
    fail<ModelError>("it has {} bytes, but {} elements need {}", bytes.size(), count, needed);
  std::array<float, 256> table{};
  for (unsigned code = 0; code < 1U << bits; ++code) table[code] = static_cast<float>(value(code));
  const std::span<const std::uint8_t> from = bytes.values<std::uint8_t>();
  Tensor result = Tensor::empty(DType::float32, shape);
  for (std::size_t bit = 0; float& each : result.mutable_values<float>()) {
    const unsigned two = from[bit / 8] + (bit / 8 + 1 < from.size() ? 256U * from[bit / 8 + 1] : 0);
    each = table[(two >> bit % 8) % (1U << bits)];
    bit += stride;
  }
  return result.astype(wide());
}

Tensor NarrowType::pack(const Tensor& values) const {
  const auto key = [](float x) { return std::bit_cast<std::uint32_t>(std::isnan(x) ? NAN : x); };
  std::map<std::uint32_t, unsigned> codes;
  for (unsigned code = 0; code < 1U << bits; ++code)
    codes.emplace(key(static_cast<float>(value(code))), code);
  Tensor result = Tensor::zeros(DType::uint8, {packed_bytes(values.size())});
  const std::span<std::uint8_t> to = result.mutable_values<std::uint8_t>();
  const Tensor floats = values.astype(DType::float32);
  for (std::size_t bit = 0; const float each : floats.values<float>()) {
    const unsigned two = codes.at(key(each)) << bit % 8;
    to[bit / 8] |= two % 256;
    if (two >= 256) to[bit / 8 + 1] |= two / 256;
    bit += bits;
  }
  return result;
}

Expr NarrowType::round(const Expr& x, bool saturate, std::string_view mode) const {
  if (!is_float(wide())) {
    const auto low = static_cast<Int>(lowest());
    if (is_float(x.dtype())) {
      // ONNX leaves a float that does not fit undefined. NumPy's int4 gives 0.
      const Expr whole = faltung::round(x);
      return where(equal(whole, clip(whole, lowest(), highest())), whole, 0).astype(wide());
    }
    return (remainder(x.astype(DType::int64) - low, 1 << bits) + low).astype(wide());
  }
  if (kind == Kind::power_of_two) return round_to_power(x, saturate, mode);
  const Expr real = x.dtype() == DType::float64 ? x : x.astype(DType::float32);
  const double most = highest();
  const Expr power = clip(power_of(bits_of(real)), std::ldexp(1.0, 1 - bias), 0x1p20);
  const Expr step = power.astype(real.dtype()) * std::ldexp(1.0, -mantissa);
  Expr y = (faltung::round(real / step) * step).astype(DType::float32);
  if (kind == Kind::unsigned_zero) y = where(equal(y, 0), 0, y);
  if (kind == Kind::finite) return where(isnan(y), -0.0, clip(y, -most, most));
  if (saturate) return clip(y, -most, most);
  return where(greater(abs(y), most), y * (kind == Kind::ieee ? INFINITY : NAN), y);
}

}  // namespace faltung::onnx
