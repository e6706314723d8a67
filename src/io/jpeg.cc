#include <array>
#include <bit>
#include <cstdio>  // jpeglib.h needs FILE.
#include <memory>

#include "graph/check.h"
#include "io/raster.h"

// clang-format off: jerror.h reads the configuration that jpeglib.h includes.
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

namespace faltung::io {
namespace {

[[noreturn]] void on_error(j_common_ptr decoder) {
  if (decoder->err->msg_code == JWRN_JPEG_EOF) fail("the JPEG image is cut short");
  std::array<char, JMSG_LENGTH_MAX> message{};
  decoder->err->format_message(decoder, message.data());
  fail("cannot decode the JPEG image: {}", message.data());
}

/// libjpeg only warns of lost data, and paints it grey. So a warning is an error here, except for
/// the quirks of real cameras, which lose no pixel.
void on_message(j_common_ptr decoder, int level) {
  const int code = decoder->err->msg_code;
  const bool harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_NOT_SEQUENTIAL ||
                        code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM;
  if (level < 0 && !harmless) on_error(decoder);
}

int orientation(const jpeg_decompress_struct& decoder) {
  const auto block = [&](std::string_view start) -> std::string_view {
    for (const auto* marker = decoder.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.starts_with(start)) return data.substr(start.size());
    }
    return {};
  };
  return find_orientation(block({"Exif\0\0", 6}), block("http://ns.adobe.com/xap/1.0/"));
}

}  // namespace

Raster decode_jpeg(std::string_view bytes, std::int64_t min_side) {
  jpeg_error_mgr errors{};
  jpeg_decompress_struct decoder{};
  decoder.err = jpeg_std_error(&errors);
  errors.error_exit = on_error;
  errors.emit_message = on_message;
  jpeg_create_decompress(&decoder);
  const std::unique_ptr<jpeg_decompress_struct, void (*)(j_decompress_ptr)> owner(
      &decoder, jpeg_destroy_decompress);

  jpeg_mem_src(&decoder, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
  jpeg_save_markers(&decoder, JPEG_APP0 + 1, 0xffff);
  jpeg_read_header(&decoder, TRUE);
  if (decoder.out_color_space == JCS_UNKNOWN) {
    fail("the JPEG image has {} channels of unknown meaning", decoder.num_components);
  }
  // An eighth needs no inverse transform: each block's first coefficient is its pixel.
  const auto factor = shrink_factor(decoder.image_height, decoder.image_width, min_side);
  decoder.scale_denom = std::bit_floor(static_cast<unsigned>(std::min<std::int64_t>(factor, 8)));
  jpeg_start_decompress(&decoder);

  const Extents shape = {decoder.output_height, decoder.output_width, decoder.output_components, 1};
  Raster raster{Tensor::empty(DType::uint8, shape), orientation(decoder)};
  std::uint8_t* samples = raster.samples.mutable_values<std::uint8_t>().data();
  while (decoder.output_scanline < decoder.output_height) {
    JSAMPROW row = samples + decoder.output_scanline * shape[1] * shape[2];
    jpeg_read_scanlines(&decoder, &row, 1);
  }
  return raster;
}

}  // namespace faltung::io
