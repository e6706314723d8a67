// The image codecs, and the samples that they give and take.
//
// libjpeg and libpng report an error by calling a function that must not return. Ours throw: the
// ABIs that Faltung runs on give C code unwind tables, and destructors then free the decoder.
#pragma once

#include <faltung/tensor.h>

#include <string>
#include <string_view>

namespace faltung::io {

/// An image as its file stores it.
struct Raster {
  /// uint8 (height, width, channels, bytes), with 1 or 2 bytes a sample, the high one first. The
  /// channels are grey, RGB, or CMYK in which 0 is full ink.
  Tensor samples;
  int orientation = 1;  ///< EXIF's, from 1 to 8
};

/// Whichever format the bytes have.
Raster decode_image(std::string_view bytes);
Raster decode_bmp(std::string_view bytes);
Raster decode_netpbm(std::string_view bytes);
Raster decode_jpeg(std::string_view bytes);
Raster decode_png(std::string_view bytes);
/// The file of a raster of 8-bit grey or RGB.
std::string encode_png(const Raster& raster);

/// The orientation in an EXIF block. 1, upright, if it has no valid one: viewers do the same.
int exif_orientation(std::string_view exif);

}  // namespace faltung::io
