// The image formats that store their pixels as they are.
#include <algorithm>
#include <cctype>
#include <charconv>

#include "graph/check.h"
#include "graph/indexing.h"
#include "io/raster.h"

namespace faltung::io {
namespace {

/// A little-endian number.
std::uint32_t field(std::string_view bytes, Int first, Int size) {
  if (first + size > std::ssize(bytes)) fail("the image is truncated");
  std::uint32_t value = 0;
  for (Int i = size; i-- > 0;) value = value * 256 + static_cast<std::uint8_t>(bytes[first + i]);
  return value;
}

void check_pixels(Int width, Int height, Int row_bytes, Int available) {
  if (width < 1 || height < 1) fail("the image is {}x{}", width, height);
  if (available / row_bytes < height) fail("the image is truncated");
}

}  // namespace

Raster decode_bmp(std::string_view bytes) {
  constexpr Int kFileHeader = 14, kInfoHeader = 40, kMasked = 3;
  const Int start = field(bytes, 10, 4);
  const Int header = field(bytes, 14, 4);
  const Int width = static_cast<std::int32_t>(field(bytes, 18, 4));
  // The rows run upward, unless the height is negative.
  const Int upward = static_cast<std::int32_t>(field(bytes, 22, 4));
  const Int height = std::abs(upward);
  const Int bits = field(bytes, 28, 2);
  const Int compression = field(bytes, 30, 4);
  const bool is_plain =
      compression == 0 || (compression == kMasked && bits == 32 && field(bytes, 54, 4) == 0xff0000);
  if (header < kInfoHeader || !is_plain || !contains(std::array<Int, 5>{1, 4, 8, 24, 32}, bits))
    fail("this kind of BMP ({} bits, compression {}) is not supported; convert it to PNG", bits,
         compression);
  const Int pitch = ceil_div(width * bits, 32) * 4;
  check_pixels(width, height, pitch, std::ssize(bytes) - start);

  Raster raster{Tensor::empty(DType::uint8, {height, width, 3, 1})};
  std::uint8_t* out = raster.samples.mutable_values<std::uint8_t>().data();
  for (Int y = 0; y < height; ++y) {
    for (Int x = 0; x < width; ++x) {
      Int at = start + (upward > 0 ? height - 1 - y : y) * pitch + x * bits / 8;
      if (bits <= 8) {
        const Int entry = (field(bytes, at, 1) >> (8 - bits - x * bits % 8)) % (1U << bits);
        at = kFileHeader + header + 4 * entry;
      }
      for (const Int channel : {2, 1, 0}) *out++ = field(bytes, at + channel, 1);
    }
  }
  return raster;
}

Raster decode_netpbm(std::string_view bytes) {
  const Int channels = bytes[1] == '6' ? 3 : 1;
  bytes.remove_prefix(2);
  const auto number = [&] {
    while (bytes.starts_with('#') ||
           (!bytes.empty() && std::isspace(static_cast<unsigned char>(bytes[0])) != 0))
      bytes.remove_prefix(bytes[0] == '#' ? std::min(bytes.find('\n'), bytes.size()) : 1);
    std::int32_t value = 0;
    const auto [end, error] = std::from_chars(bytes.data(), bytes.data() + bytes.size(), value);
    if (error != std::errc()) fail("the image's header is damaged");
    bytes.remove_prefix(end - bytes.data());
    return Int{value};
  };
  const Int width = number();
  const Int height = number();
  const Int white = number();
  if (white != 255 && white != 65535)
    fail("its largest value is {}, but must be 255 or 65535", white);
  const Int size = white == 255 ? 1 : 2;
  check_pixels(width, height, width * channels * size, std::ssize(bytes) - 1);
  return {Tensor::view(bytes.data() + 1, DType::uint8, {height, width, channels, size}).copy()};
}

}  // namespace faltung::io
