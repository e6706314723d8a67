#include <png.h>

#include <cstring>
#include <vector>

#include "graph/check.h"
#include "io/raster.h"

namespace faltung::io {
namespace {

[[noreturn]] void on_png_error(png_structp /*png*/, const char* message) {
  fail("cannot decode the PNG image: {}", message);
}

/// libpng warns only of what it can do without, such as a bad colour profile.
void on_warning(png_structp /*png*/, const char* /*message*/) {}

void read_bytes(png_structp png, png_bytep to, std::size_t count) {
  auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (rest.size() < count) fail("the PNG image is cut short");
  std::memcpy(to, rest.data(), count);
  rest.remove_prefix(count);
}

struct Decoder {
  Decoder() = default;
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { png_destroy_read_struct(&png, &info, nullptr); }

  png_structp png =
      png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, on_png_error, on_warning);
  png_infop info = png_create_info_struct(png);
};

}  // namespace

Raster decode_png(std::string_view bytes) {
  Decoder decoder;
  auto& [png, info] = decoder;
  if (info == nullptr) fail("libpng cannot start a decoder");
  png_set_read_fn(png, &bytes, read_bytes);
  png_read_info(png, info);
  png_set_expand(png);  // a palette to RGB, and 1, 2 or 4 bits to 8
  png_set_strip_alpha(png);
  png_set_interlace_handling(png);
  png_read_update_info(png, info);

  const Extents shape = {png_get_image_height(png, info), png_get_image_width(png, info),
                         png_get_channels(png, info), png_get_bit_depth(png, info) / 8};
  Raster raster{Tensor::empty(DType::uint8, shape)};
  std::uint8_t* samples = raster.samples.mutable_values<std::uint8_t>().data();
  std::vector<png_bytep> rows(shape[0]);
  for (std::size_t y = 0; y < rows.size(); ++y) rows[y] = samples + y * png_get_rowbytes(png, info);
  png_read_image(png, rows.data());
  png_read_end(png, info);  // EXIF may follow the pixels.

  png_uint_32 size = 0;
  png_bytep exif = nullptr;
  if (png_get_eXIf_1(png, info, &size, &exif) != 0) {
    raster.orientation = exif_orientation({reinterpret_cast<const char*>(exif), size});
  }
  return raster;
}

std::string encode_png(const Raster& raster) {
  const Extents& shape = raster.samples.shape();
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.height = shape[0];
  image.width = shape[1];
  image.format = shape[2] == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&image, bytes.data(), &size, 0, raster.samples.data(), 0,
                                nullptr) == 0)
    fail("cannot encode the PNG image: {}", std::string(image.message));
  bytes.resize(size);
  return bytes;
}

}  // namespace faltung::io
