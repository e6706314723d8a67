#include <png.h>

#include <charconv>
#include <cstring>
#include <sstream>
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

Tensor read_whole(png_structp png, const Extents& shape) {
  Tensor samples = Tensor::empty(DType::uint8, shape);
  std::vector<png_bytep> rows(shape[0]);
  for (std::size_t y = 0; y < rows.size(); ++y)
    rows[y] = &samples.mutable_values<std::uint8_t>()[y * shape[1] * shape[2] * shape[3]];
  png_read_image(png, rows.data());
  return samples;
}

Tensor read_shrunk(png_structp png, const Extents& shape, std::int64_t factor) {
  Shrinker shrinker(shape, factor);
  std::vector<std::uint8_t> row(shape[1] * shape[2] * shape[3]);
  for (std::int64_t y = 0; y < shape[0]; ++y) {
    png_read_row(png, row.data(), nullptr);
    shrinker.add_row(row.data());
  }
  return shrinker.samples();
}

/// The bytes of a "raw profile", which is a line with its kind, a line with its length, and lines
/// of hexadecimal digits. ImageMagick, GIMP and ExifTool store metadata in that way.
std::string raw_profile(const char* text) {
  std::istringstream words(text);
  std::string bytes, line;
  words >> line >> line;
  while (words >> line) {
    for (std::size_t i = 0; i + 1 < line.size(); i += 2) {
      std::uint8_t byte = 0;
      std::from_chars(&line[i], &line[i + 2], byte, 16);
      bytes += static_cast<char>(byte);
    }
  }
  return bytes;
}

int png_orientation(png_structp png, png_infop info) {
  std::string exif, xmp;
  png_textp texts = nullptr;
  const int count = png_get_text(png, info, &texts, nullptr);
  for (const png_text& each : std::span(texts, count)) {
    const std::string_view key = each.key;
    if (key == "XML:com.adobe.xmp") xmp = each.text;
    if (key == "Raw profile type xmp") xmp = raw_profile(each.text);
    if (key == "Raw profile type exif" || key == "Raw profile type APP1")
      exif = raw_profile(each.text);
  }
  png_unknown_chunkp chunk = nullptr;
  if (png_get_unknown_chunks(png, info, &chunk) > 0)
    exif.assign(chunk->data, chunk->data + chunk->size);
  return find_orientation(exif, xmp);
}

}  // namespace

Raster decode_png(std::string_view bytes, std::int64_t min_side) {
  Decoder decoder;
  auto& [png, info] = decoder;
  if (info == nullptr) fail("libpng cannot start a decoder");
  png_set_read_fn(png, &bytes, read_bytes);
  // libpng would drop an EXIF block that starts with JPEG's prefix.
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_ALWAYS,
                              reinterpret_cast<png_const_bytep>("eXIf"), 1);
  png_read_info(png, info);
  png_set_expand(png);  // a palette to RGB, and 1, 2 or 4 bits to 8
  png_set_strip_alpha(png);
  const bool is_interlaced = png_set_interlace_handling(png) > 1;
  png_read_update_info(png, info);

  const Extents shape = {png_get_image_height(png, info), png_get_image_width(png, info),
                         png_get_channels(png, info), png_get_bit_depth(png, info) / 8};
  const std::int64_t factor = is_interlaced ? 1 : shrink_factor(shape[0], shape[1], min_side);
  Raster raster{factor > 1 ? read_shrunk(png, shape, factor) : read_whole(png, shape)};
  png_read_end(png, info);  // EXIF may follow the pixels.

  raster.orientation = png_orientation(png, info);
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
