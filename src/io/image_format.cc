// Telling an image's format by its first bytes, since names often mislead.
#include <faltung/io.h>

#include <cerrno>
#include <fstream>
#include <system_error>

#include "graph/check.h"
#include "graph/element.h"
#include "io/raster.h"
#include "modules/module.h"

namespace faltung {
namespace {

using namespace std::string_view_literals;

io::Raster decode_tiff(std::string_view bytes) {
  void* entry =
      module_entry("tiff", "faltung_decode_tiff", "TIFF images need libtiff (on Debian, libtiff6)");
  io::Raster raster;
  reinterpret_cast<decltype(&faltung_decode_tiff)>(entry)(bytes, raster);
  return raster;
}

template <io::Raster (*Decode)(std::string_view)>
io::Raster at_full_size(std::string_view bytes, Int /*min_side*/) {
  return Decode(bytes);
}

struct Signature {
  std::string_view name;
  /// A '?' stands for any byte.
  std::string_view start;
  /// Null if the format is not read.
  io::Raster (*decode)(std::string_view bytes, Int min_side) = nullptr;
};
constexpr Signature kSignatures[] = {
    {"JPEG", "\xff\xd8\xff", io::decode_jpeg},
    {"PNG", "\x89PNG", io::decode_png},
    {"WebP", R"(RIFF????WEBP)", io::decode_webp},
    {"GIF", "GIF8?a", at_full_size<io::decode_gif>},
    {"Canon raw", "II*\0????CR"sv},
    {"TIFF", "II*\0"sv, at_full_size<decode_tiff>},
    {"TIFF", "MM\0*"sv, at_full_size<decode_tiff>},
    {"TIFF", "II+\0"sv, at_full_size<decode_tiff>},
    {"TIFF", "MM\0+"sv, at_full_size<decode_tiff>},
    {"BMP", "BM?????????????\0\0\0"sv, at_full_size<io::decode_bmp>},
    {"PGM", "P5\n", at_full_size<io::decode_netpbm>},
    {"PGM", "P5\r", at_full_size<io::decode_netpbm>},
    {"PGM", "P5 ", at_full_size<io::decode_netpbm>},
    {"PPM", "P6\n", at_full_size<io::decode_netpbm>},
    {"PPM", "P6\r", at_full_size<io::decode_netpbm>},
    {"PPM", "P6 ", at_full_size<io::decode_netpbm>},
    {"HEIC", "????ftyphei"},
    {"HEIF", "????ftypmif1"},
    {"AVIF", "????ftypavi"},
    {"JPEG XL", "\xff\x0a"},
    {"JPEG XL", "????JXL "},
    {"JPEG 2000", "????jP  "},
    {"JPEG 2000", "\xff\x4f\xff\x51"},
    {"Photoshop", "8BPS"},
    {"OpenEXR", "v/1\x01"},
    {"icon", "\0\0\1\0?\0"sv},
    {"SVG", "<svg"},
};

const Signature* find_signature(std::string_view bytes) {
  const auto fits = [](char wanted, char given) { return wanted == '?' || wanted == given; };
  for (const Signature& each : kSignatures) {
    if (std::ranges::equal(each.start, bytes.substr(0, each.start.size()), fits)) return &each;
  }
  return nullptr;
}

}  // namespace

std::optional<ImageFormat> image_format(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) fail("{}: cannot read it: {}", path.string(), std::generic_category().message(errno));
  std::string start(32, '\0');
  start.resize(file.read(start.data(), std::ssize(start)).gcount());
  const Signature* found = find_signature(start);
  if (found == nullptr) return {};
  return ImageFormat{std::string(found->name), found->decode != nullptr};
}

io::Raster io::decode_image(std::string_view bytes, Int min_side) {
  if (bytes.empty()) fail("the file is empty");
  const Signature* format = find_signature(bytes);
  if (format == nullptr)
    fail("this is not a JPEG or PNG image, nor a WebP, GIF, TIFF, BMP, PGM or PPM one");
  if (format->decode == nullptr) fail("this is a {} image; convert it to JPEG", format->name);

  Raster raster = format->decode(bytes, min_side);
  // What the decoder could not shrink is shrunk now, before it becomes floats.
  const Extents shape = raster.samples.shape();
  const Int factor = shrink_factor(shape[0], shape[1], min_side);
  if (factor == 1) return raster;
  Shrinker shrinker(shape, factor);
  for (Int y = 0; y < shape[0]; ++y)
    shrinker.add_row(&raster.samples.values<std::uint8_t>()[y * shape[1] * shape[2] * shape[3]]);
  return {shrinker.samples(), raster.orientation};
}

}  // namespace faltung
