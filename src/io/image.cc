// Between a file's samples and upright planes of floats.
#include <faltung/io.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "graph/check.h"
#include "graph/element.h"
#include "io/atomic_file.h"
#include "io/file.h"
#include "io/raster.h"

namespace faltung {
namespace {

using Colour = std::array<float, 3>;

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

io::Raster to_raster(const Tensor& image) {
  Extents shape = image.shape();
  if (shape.size() == 2) shape.insert(shape.begin(), 1);
  if (shape.size() != 3 || (shape[0] != 1 && shape[0] != 3) || image.size() == 0)
    fail<ShapeError>("an image is (1 or 3, height, width) or (height, width), not {}", image);
  const DType dtype = image.dtype();
  if (!is_float(dtype) && dtype != DType::uint8 && dtype != DType::boolean)
    fail("an image holds floats, uint8 or bool, not {}", dtype);

  const Tensor planes = image.to("cpu").astype(DType::float32);
  const float scale = dtype == DType::uint8 ? 1 : 255;
  const Int pixels = shape[1] * shape[2];
  io::Raster raster{Tensor::empty(DType::uint8, {shape[1], shape[2], shape[0], 1})};
  std::uint8_t* out = raster.samples.mutable_values<std::uint8_t>().data();
  for (Int i = 0; const float value : planes.values<float>()) {
    if (std::isnan(value)) fail("the image holds a NaN");
    out[i % pixels * shape[0] + i / pixels] = std::lround(std::clamp(value * scale, 0.0F, 255.0F));
    ++i;
  }
  return raster;
}

}  // namespace

Tensor load_image(const std::filesystem::path& path, int channels, Int min_side) {
  return in_context(path.string(), [&] {
    if (channels != 1 && channels != 3) fail("an image has 1 or 3 channels, not {}", channels);
    return to_planes(io::decode_image(io::read_file(path), min_side), channels);
  });
}

void save_image(const std::filesystem::path& path, const Tensor& image) {
  in_context(path.string(), [&] {
    if (path.extension() != ".png" && path.extension() != ".PNG")
      fail("only PNG is written, so the name must end in .png");
    io::write_atomically(path, {io::encode_png(to_raster(image))}, io::Contents::result);
  });
}

}  // namespace faltung
