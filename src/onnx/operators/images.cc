// Decoding an image file inside a model.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/promote.h"
#include "io/raster.h"
#include "onnx/operators.h"
#include "onnx/operators/inputs.h"

namespace faltung::onnx {
namespace {

/// The image's size is data, so the host decodes it.
Expr image_decoder(Call& in) {
  const std::string format = in.choice("pixel_format", {"RGB", "BGR", "Grayscale"});
  if (with_axes(in, 0, 1).dtype() != DType::uint8)
    fail<ModelError>("the stream is {}, but must be uint8", in[0]);
  const Tensor file = in.tensor(0);
  const io::Raster raster = io::decode_image(
      {static_cast<const char*>(file.data()), static_cast<std::size_t>(file.size())});
  Expr pixels = constant(raster.samples)[{Ellipsis{}, 0}].astype(DType::int32);
  if (pixels.shape(2) == 4) {
    pixels =
        floor_divide(pixels[{Ellipsis{}, Range{0, 3}}] * pixels[{Ellipsis{}, Range{3}}] + 127, 255);
  }
  pixels = broadcast_to(pixels, {pixels.shape(0), pixels.shape(1), 3});
  if (format == "BGR") pixels = flip(pixels, 2);
  if (format == "Grayscale") {
    // ITU-R BT.601, in 65536ths.
    const Expr weighted = pixels * Tensor::from<std::int32_t>({19595, 38470, 7471}, {3});
    pixels = floor_divide(sum(weighted, {.axis = 2, .keepdims = true}) + 32768, 65536);
  }
  return pixels.astype(DType::uint8);
}

}  // namespace

Operators image_operators() {
  return {
      {"ImageDecoder", 20, "-", image_decoder},
  };
}

}  // namespace faltung::onnx
