// The first page of a TIFF file, through libtiff.
#include <faltung/error.h>
#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>
#include <span>

#include "io/raster.h"

namespace faltung::io {
namespace {

class Tiff {
 public:
  explicit Tiff(std::string_view bytes) : bytes_(bytes) {
    const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(
        TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), note, &error_);
    TIFFOpenOptionsSetWarningHandlerExtR(options.get(), note, &warning_);
    file_.reset(TIFFClientOpenExt("", "rm", this, read, read, seek, close, size, nullptr, nullptr,
                                  options.get()));
    check(file_ != nullptr);
  }

  Raster decode() {
    std::uint16_t orientation = 0;
    std::uint32_t length = 0;
    const char* packet = nullptr;
    if (TIFFGetField(file_.get(), TIFFTAG_ORIENTATION, &orientation) == 0 &&
        TIFFGetField(file_.get(), TIFFTAG_XMLPACKET, &length, &packet) == 1)
      orientation = xmp_orientation({packet, length});
    // The caller turns it, since libtiff would only mirror it.
    TIFFSetField(file_.get(), TIFFTAG_ORIENTATION, ORIENTATION_TOPLEFT);
    return {has_16_bit_rows() ? read_16_bits() : read_8_bits(), std::clamp<int>(orientation, 1, 8)};
  }

 private:
  using Message = std::array<char, 1024>;

  static int note(TIFF* /*file*/, void* message, const char* /*module*/, const char* format,
                  va_list values) {
    std::vsnprintf(static_cast<Message*>(message)->data(), sizeof(Message), format, values);
    return 1;
  }
  static tmsize_t read(thandle_t handle, void* to, tmsize_t count) {
    Tiff& self = *static_cast<Tiff*>(handle);
    const std::size_t copied = self.bytes_.copy(static_cast<char*>(to), count,
                                                std::min(self.position_, self.bytes_.size()));
    self.position_ += copied;
    return static_cast<tmsize_t>(copied);
  }
  static toff_t seek(thandle_t handle, toff_t offset, int from) {
    Tiff& self = *static_cast<Tiff*>(handle);
    if (from == SEEK_SET) self.position_ = 0;
    if (from == SEEK_END) self.position_ = self.bytes_.size();
    return self.position_ += offset;
  }
  static toff_t size(thandle_t handle) { return static_cast<Tiff*>(handle)->bytes_.size(); }
  static int close(thandle_t /*handle*/) { return 0; }

  void check(bool succeeded) const {
    if (!succeeded) throw Error(std::string("cannot decode the TIFF image: ") + error_.data());
  }

  template <class T>
  T field(ttag_t tag) const {
    T value{};
    TIFFGetFieldDefaulted(file_.get(), tag, &value);
    return value;
  }
  std::uint32_t height() const { return field<std::uint32_t>(TIFFTAG_IMAGELENGTH); }
  std::uint32_t width() const { return field<std::uint32_t>(TIFFTAG_IMAGEWIDTH); }

  /// Microscopes write these, and use too little of the range for 8 bits to do.
  bool has_16_bit_rows() const {
    const int channels = field<std::uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
    const int meaning = field<std::uint16_t>(TIFFTAG_PHOTOMETRIC);
    return field<std::uint16_t>(TIFFTAG_BITSPERSAMPLE) == 16 &&
           field<std::uint16_t>(TIFFTAG_SAMPLEFORMAT) == SAMPLEFORMAT_UINT &&
           field<std::uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_CONTIG &&
           TIFFIsTiled(file_.get()) == 0 &&
           ((channels == 1 && meaning == PHOTOMETRIC_MINISBLACK) ||
            (channels == 3 && meaning == PHOTOMETRIC_RGB));
  }

  Tensor read_16_bits() {
    const std::int64_t channels = field<std::uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
    Tensor samples = Tensor::empty(DType::uint8, {height(), width(), channels, 2});
    std::uint8_t* out = samples.mutable_values<std::uint8_t>().data();
    std::vector<std::uint16_t> row(width() * channels);
    for (std::uint32_t y = 0; y < height(); ++y) {
      check(TIFFReadScanline(file_.get(), row.data(), y, 0) == 1);
      for (const std::uint16_t value : row) {
        *out++ = value >> 8U;
        *out++ = value & 0xffU;
      }
    }
    return samples;
  }

  Tensor read_8_bits() {
    check(TIFFRGBAImageOK(file_.get(), error_.data()) != 0);
    // Alpha is to be ignored, and libtiff leaves the colours alone if they are said to include it.
    std::uint16_t extras = 0;
    const std::uint16_t* kinds = nullptr;
    const std::uint16_t included = EXTRASAMPLE_ASSOCALPHA;
    if (TIFFGetField(file_.get(), TIFFTAG_EXTRASAMPLES, &extras, &kinds) == 1 && extras == 1)
      TIFFSetField(file_.get(), TIFFTAG_EXTRASAMPLES, 1, &included);
    Tensor packed = Tensor::empty(DType::uint32, {height(), width()});
    check(TIFFReadRGBAImageOriented(file_.get(), width(), height(),
                                    packed.mutable_values<std::uint32_t>().data(),
                                    ORIENTATION_TOPLEFT, 1) == 1);
    Tensor samples = Tensor::empty(DType::uint8, {height(), width(), 3, 1});
    std::uint8_t* out = samples.mutable_values<std::uint8_t>().data();
    for (const std::uint32_t pixel : packed.values<std::uint32_t>()) {
      for (const std::uint32_t value : {TIFFGetR(pixel), TIFFGetG(pixel), TIFFGetB(pixel)})
        *out++ = value;
    }
    return samples;
  }

  std::string_view bytes_;
  std::size_t position_ = 0;
  Message error_{}, warning_{};
  std::unique_ptr<TIFF, void (*)(TIFF*)> file_{nullptr, TIFFClose};
};

}  // namespace
}  // namespace faltung::io

void faltung_decode_tiff(std::string_view bytes, faltung::io::Raster& raster) {
  raster = faltung::io::Tiff(bytes).decode();
}
