#include <gif_lib.h>

#include <algorithm>
#include <memory>

#include "graph/check.h"
#include "io/raster.h"

namespace faltung::io {
namespace {

int read_gif_bytes(GifFileType* file, GifByteType* to, int count) {
  auto& rest = *static_cast<std::string_view*>(file->UserData);
  const std::size_t copied = rest.copy(reinterpret_cast<char*>(to), count);
  rest.remove_prefix(copied);
  return static_cast<int>(copied);
}

[[noreturn]] void refuse_gif(int code) {
  if (code == D_GIF_ERR_READ_FAILED) fail("the GIF image is cut short");
  const char* cause = GifErrorString(code);
  fail("cannot decode the GIF image: {}", cause != nullptr ? cause : "it is damaged");
}

/// Reads up to the first frame's pixels.
void find_frame(GifFileType* file) {
  for (GifRecordType record{}; DGifGetRecordType(file, &record) == GIF_OK;) {
    if (record == TERMINATE_RECORD_TYPE) fail("the GIF image has no frame");
    if (record == IMAGE_DESC_RECORD_TYPE) {
      if (DGifGetImageDesc(file) != GIF_OK) break;
      return;
    }
    int kind = 0;
    GifByteType* block = nullptr;
    int status = DGifGetExtension(file, &kind, &block);
    while (status == GIF_OK && block != nullptr) status = DGifGetExtensionNext(file, &block);
    if (status != GIF_OK) break;
  }
  refuse_gif(file->Error);
}

/// The numbers of a frame's rows, in the order in which they are stored.
std::vector<int> stored_rows(const GifImageDesc& frame) {
  using Passes = std::vector<std::pair<int, int>>;
  std::vector<int> rows;
  for (const auto& [first, step] :
       frame.Interlace ? Passes{{0, 8}, {4, 8}, {2, 4}, {1, 2}} : Passes{{0, 1}}) {
    for (int y = first; y < frame.Height; y += step) rows.push_back(y);
  }
  return rows;
}

}  // namespace

Raster decode_gif(std::string_view bytes) {
  int code = 0;
  const auto close = [](GifFileType* file) { DGifCloseFile(file, nullptr); };
  const std::unique_ptr<GifFileType, decltype(close)> file(DGifOpen(&bytes, read_gif_bytes, &code),
                                                           close);
  if (!file) refuse_gif(code);
  find_frame(file.get());
  const GifImageDesc& frame = file->Image;
  const ColorMapObject* palette = frame.ColorMap != nullptr ? frame.ColorMap : file->SColorMap;
  if (palette == nullptr || frame.Width < 1 || frame.Height < 1)
    fail("the GIF image has no colours or no pixels");

  const std::int64_t height = std::max(file->SHeight, frame.Top + frame.Height);
  const std::int64_t width = std::max(file->SWidth, frame.Left + frame.Width);
  Tensor samples = Tensor::zeros(DType::uint8, {height, width, 3, 1});
  std::vector<GifPixelType> line(frame.Width);
  for (const int y : stored_rows(frame)) {
    if (DGifGetLine(file.get(), line.data(), frame.Width) != GIF_OK) refuse_gif(file->Error);
    std::uint8_t* out =
        &samples.mutable_values<std::uint8_t>()[((frame.Top + y) * width + frame.Left) * 3];
    for (const GifPixelType entry : line) {
      const GifColorType colour =
          entry < palette->ColorCount ? palette->Colors[entry] : GifColorType{};
      for (const GifByteType value : {colour.Red, colour.Green, colour.Blue}) *out++ = value;
    }
  }
  return {samples};
}

}  // namespace faltung::io
