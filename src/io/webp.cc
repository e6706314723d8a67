#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "graph/check.h"
#include "graph/indexing.h"
#include "io/raster.h"

namespace faltung::io {
namespace {

std::string_view webp_chunk(const WebPDemuxer* file, const char* name) {
  WebPChunkIterator found{};
  if (WebPDemuxGetChunk(file, name, 1, &found) == 0) return {};
  return {reinterpret_cast<const char*>(found.chunk.bytes), found.chunk.size};
}

}  // namespace

Raster decode_webp(std::string_view bytes, Int min_side) {
  const WebPData data{reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()};
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> file(WebPDemux(&data),
                                                                  WebPDemuxDelete);
  WebPIterator frame{};
  if (!file || WebPDemuxGetFrame(file.get(), 1, &frame) == 0)
    fail("the WebP image is cut short or damaged");

  // An animation's first frame may cover only a part of its canvas.
  const Int height = WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_HEIGHT);
  const Int width = WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_WIDTH);
  const bool is_whole = frame.height == height && frame.width == width;
  const Int factor = is_whole ? shrink_factor(height, width, min_side) : 1;
  Tensor samples =
      Tensor::zeros(DType::uint8, {ceil_div(height, factor), ceil_div(width, factor), 3, 1});
  const Int pitch = 3 * samples.shape()[1];
  const auto pixels = samples.mutable_values<std::uint8_t>().subspan(frame.y_offset * pitch +
                                                                     frame.x_offset * Int{3});

  WebPDecoderConfig config;
  WebPInitDecoderConfig(&config);
  config.options.use_scaling = factor > 1 ? 1 : 0;
  config.options.scaled_height = static_cast<int>(samples.shape()[0]);
  config.options.scaled_width = static_cast<int>(samples.shape()[1]);
  config.output.colorspace = MODE_RGB;
  config.output.is_external_memory = 1;
  config.output.u.RGBA = {pixels.data(), static_cast<int>(pitch), pixels.size()};
  if (WebPDecode(frame.fragment.bytes, frame.fragment.size, &config) != VP8_STATUS_OK)
    fail("cannot decode the WebP image");

  return {samples,
          find_orientation(webp_chunk(file.get(), "EXIF"), webp_chunk(file.get(), "XMP "))};
}

}  // namespace faltung::io
