// From a decoder's samples to upright planes of floats.
#include <faltung/io.h>

#include <array>
#include <utility>

#include "graph/check.h"
#include "graph/element.h"
#include "io/file.h"
#include "io/raster.h"

namespace faltung {
namespace {

using Colour = std::array<float, 3>;

io::Raster decode(std::string_view bytes) {
  if (bytes.starts_with("\xff\xd8\xff")) return io::decode_jpeg(bytes);
  if (bytes.starts_with("\x89PNG")) return io::decode_png(bytes);
  fail("this is not a JPEG or PNG image");
}

Colour colour_of(const std::uint8_t* pixel, Int channels, Int bytes) {
  const auto sample = [&](Int c) {
    if (bytes == 1) return static_cast<float>(pixel[c]) / 255;
    return static_cast<float>(pixel[2 * c] * 256 + pixel[2 * c + 1]) / 65535;
  };
  if (channels == 1) return {sample(0), sample(0), sample(0)};
  const float light = channels == 4 ? sample(3) : 1;
  return {sample(0) * light, sample(1) * light, sample(2) * light};
}

/// ITU-R BT.601, as differences from green so that a grey keeps its exact value.
float luma(const Colour& colour) {
  const auto [red, green, blue] = colour;
  return green + 0.299F * (red - green) + 0.114F * (blue - green);
}

/// One axis of the upright image, as a walk through the stored bytes.
struct Axis {
  Int size, step, start = 0;

  void reverse() {
    start = (size - 1) * step;
    step = -step;
  }
};

Tensor to_planes(const io::Raster& raster, Int planes) {
  const Extents& stored = raster.samples.shape();
  const Int channels = stored[2];
  const Int bytes = stored[3];
  Axis down{.size = stored[0], .step = stored[1] * channels * bytes};
  Axis across{.size = stored[1], .step = channels * bytes};
  const int turn = raster.orientation;
  if (turn >= 5) std::swap(down, across);
  if (turn == 2 || turn == 3 || turn == 6 || turn == 7) across.reverse();
  if (turn == 3 || turn == 4 || turn == 7 || turn == 8) down.reverse();

  Tensor image = Tensor::empty(DType::float32, {planes, down.size, across.size});
  const std::uint8_t* corner =
      raster.samples.values<std::uint8_t>().data() + down.start + across.start;
  float* out = image.mutable_values<float>().data();
  for (Int y = 0; y < down.size; ++y) {
    for (Int x = 0; x < across.size; ++x, ++out) {
      Colour colour = colour_of(corner + y * down.step + x * across.step, channels, bytes);
      if (planes == 1) colour[0] = luma(colour);
      for (Int c = 0; c < planes; ++c) out[c * down.size * across.size] = colour[c];
    }
  }
  return image;
}

}  // namespace

Tensor load_image(const std::filesystem::path& path, int channels) {
  return in_context(path.string(), [&] {
    if (channels != 1 && channels != 3) fail("an image has 1 or 3 channels, not {}", channels);
    return to_planes(decode(io::read_file(path)), channels);
  });
}

}  // namespace faltung
