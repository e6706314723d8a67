// An EXIF block is a TIFF file: a byte order, then the offset of a table of 12-byte entries.
#include <cstddef>

#include "io/raster.h"

namespace faltung::io {

int find_orientation(std::string_view exif, std::string_view xmp) {
  constexpr std::size_t kOrientationTag = 0x0112;
  constexpr std::size_t kLongType = 4;
  // JPEG needs this prefix. Some writers repeat it, or carry it over to other formats.
  constexpr std::string_view kPrefix("Exif\0\0", 6);
  while (exif.starts_with(kPrefix)) exif.remove_prefix(kPrefix.size());
  const bool big_endian = exif.starts_with("MM");
  const auto number = [&](std::size_t at, std::size_t width) {
    std::size_t value = 0;
    if (at + width > exif.size()) return value;
    for (std::size_t i = 0; i < width; ++i) {
      value = value * 256 + static_cast<unsigned char>(exif[at + (big_endian ? i : width - 1 - i)]);
    }
    return value;
  };

  const std::size_t table = number(4, 4);
  for (std::size_t i = 0; i < number(table, 2); ++i) {
    const std::size_t entry = table + 2 + 12 * i;
    if (number(entry, 2) != kOrientationTag) continue;
    const std::size_t value = number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
    if (value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return xmp_orientation(xmp);
}

}  // namespace faltung::io
