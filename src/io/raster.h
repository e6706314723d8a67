// The image codecs, and the samples that they give and take.
//
// libjpeg and libpng report an error by calling a function that must not return. Ours throw: the
// ABIs that Faltung runs on give C code unwind tables, and destructors then free the decoder.
#pragma once

#include <faltung/tensor.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace faltung::io {

/// An image as its file stores it.
struct Raster {
  /// uint8 (height, width, channels, bytes), with 1 or 2 bytes a sample, the high one first. The
  /// channels are grey, RGB, or CMYK in which 0 is full ink.
  Tensor samples;
  int orientation = 1;  ///< EXIF's, from 1 to 8
};

/// By how many times an image can shrink before a side is below `min_side`. 1 if that is 0.
std::int64_t shrink_factor(std::int64_t height, std::int64_t width, std::int64_t min_side);

/// Takes an image row by row, and keeps only the mean of each square of pixels.
class Shrinker {
 public:
  /// `shape` is that of the whole image's samples.
  Shrinker(const Extents& shape, std::int64_t factor);
  void add_row(const std::uint8_t* row);
  const Tensor& samples() const { return samples_; }

 private:
  Extents shape_;
  std::int64_t factor_, rows_ = 0;
  Tensor samples_;
  std::vector<std::uint64_t> sums_;
};

/// Whichever format the bytes have. For `min_side`, see load_image.
Raster decode_image(std::string_view bytes, std::int64_t min_side = 0);
Raster decode_bmp(std::string_view bytes);
Raster decode_gif(std::string_view bytes);
Raster decode_netpbm(std::string_view bytes);
Raster decode_jpeg(std::string_view bytes, std::int64_t min_side);
Raster decode_png(std::string_view bytes, std::int64_t min_side);
Raster decode_webp(std::string_view bytes, std::int64_t min_side);
/// The file of a raster of 8-bit grey or RGB.
std::string encode_png(const Raster& raster);

/// It is an attribute, tiff:Orientation="6", or an element, <tiff:Orientation>6<. Otherwise 1.
inline int xmp_orientation(std::string_view xmp) {
  constexpr std::string_view kName = "tiff:Orientation";
  const std::size_t name = xmp.find(kName);
  const std::size_t digit =
      name == xmp.npos ? name : xmp.find_first_not_of("=\"'> \t\r\n", name + kName.size());
  return digit != xmp.npos && xmp[digit] >= '1' && xmp[digit] <= '8' ? xmp[digit] - '0' : 1;
}
/// The orientation in an EXIF block, or else in an XMP packet. 1, upright, if neither has a valid
/// one: viewers do the same.
int find_orientation(std::string_view exif, std::string_view xmp);

}  // namespace faltung::io

/// The entry of the tiff module. libtiff needs many other libraries, which the core should not.
extern "C" [[gnu::visibility("default")]] void faltung_decode_tiff(std::string_view bytes,
                                                                   faltung::io::Raster& raster);
