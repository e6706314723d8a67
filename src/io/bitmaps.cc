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

/// A palette's entries, a byte for each pixel, from runs of 4 or 8 bits.
std::string expand_runs(std::string_view bytes, Int at, Int bits, Int width, Int height) {
  // A file of a few bytes could otherwise ask for any amount of memory.
  if (width * height > 1024 * std::ssize(bytes)) fail("the image is truncated");
  std::string entries(width * height, '\0');
  Int x = 0, y = 0;
  const auto put = [&](std::uint32_t byte, Int i) {
    if (x < width)
      entries[y * width + x++] =
          static_cast<char>(bits == 8 ? byte : (byte >> (i % 2 == 0 ? 4U : 0U)) % 16);
  };
  while (y < height) {
    const Int count = field(bytes, at, 1), code = field(bytes, at + 1, 1);
    at += 2;
    for (Int i = 0; i < count; ++i) put(code, i);
    if (count > 0) continue;
    if (code == 1) break;
    if (code == 0) {
      x = 0;
      ++y;
    } else if (code == 2) {
      x += field(bytes, at++, 1);
      y += field(bytes, at++, 1);
    } else {
      for (Int i = 0; i < code; ++i) put(field(bytes, at + i * bits / 8, 1), i);
      at += ceil_div(code * bits, 16) * 2;
    }
  }
  return entries;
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
  const Int stored_bits = field(bytes, 28, 2);
  const Int compression = field(bytes, 30, 4);
  const bool has_runs =
      (compression == 1 && stored_bits == 8) || (compression == 2 && stored_bits == 4);
  std::array<std::uint32_t, 3> masks = {0xff0000, 0xff00, 0xff};
  if (stored_bits == 16) masks = {0x7c00, 0x3e0, 0x1f};
  const bool has_masks = compression == kMasked && stored_bits >= 16;
  if (has_masks) masks = {field(bytes, 54, 4), field(bytes, 58, 4), field(bytes, 62, 4)};
  if (header < kInfoHeader || !(compression == 0 || has_runs || has_masks) || contains(masks, 0U) ||
      !contains(std::array<Int, 6>{1, 4, 8, 16, 24, 32}, stored_bits)) {
    fail("this kind of BMP ({} bits, compression {}) is not supported; convert it to PNG",
         stored_bits, compression);
  }
  if (width < 1 || height < 1) fail("the image is {}x{}", width, height);
  const std::string expanded =
      has_runs ? expand_runs(bytes, start, stored_bits, width, height) : "";
  const std::string_view pixels =
      has_runs ? expanded : bytes.substr(std::min<std::size_t>(start, bytes.size()));
  const Int bits = has_runs ? 8 : stored_bits;
  const Int pitch = has_runs ? width : ceil_div(width * bits, 32) * 4;
  check_pixels(width, height, pitch, std::ssize(pixels));

  Raster raster{Tensor::empty(DType::uint8, {height, width, 3, 1})};
  std::uint8_t* out = raster.samples.mutable_values<std::uint8_t>().data();
  for (Int y = 0; y < height; ++y) {
    for (Int x = 0; x < width; ++x) {
      std::uint32_t colour = field(pixels, (upward > 0 ? height - 1 - y : y) * pitch + x * bits / 8,
                                   ceil_div(bits, 8));
      if (bits <= 8) {
        const Int entry = (colour >> (8 - bits - x * bits % 8)) % (1U << bits);
        colour = field(bytes, kFileHeader + header + 4 * entry, 3);
      }
      for (const std::uint64_t mask : masks) *out++ = (colour & mask) * 255 / mask;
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
