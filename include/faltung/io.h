// Files of arrays and images. Every Error from here names the file and the cause.
#pragma once

#include <faltung/tensor.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace FALTUNG_API faltung {

/// Reads a .npy file of any order, byte order and real numeric type. int16 and uint16 become int32,
/// uint32 and uint64 become int64, and a long double becomes float64.
Tensor load_npy(const std::filesystem::path& path);
/// The same, but every integer keeps its type.
Tensor load_npy_as_stored(const std::filesystem::path& path);
/// Writes a .npy file. The format has no bfloat16. A failure leaves the old file whole.
void save_npy(const std::filesystem::path& path, const Tensor& tensor);

/// Reads every array of a safetensors file, such as one with PyTorch's `state_dict`.
std::map<std::string, Tensor> load_safetensors(const std::filesystem::path& path);
/// Writes a safetensors file. A failure leaves the old file whole.
void save_safetensors(const std::filesystem::path& path,
                      const std::map<std::string, Tensor>& tensors);
/// Writes a file of these bytes. A failure leaves the old file whole.
void save_bytes(const std::filesystem::path& path, std::string_view bytes);

struct ImageFormat {
  std::string name;  ///< such as "JPEG" or "HEIC"
  bool is_read;      ///< whether `load_image` reads it
};
/// The format that a file's first bytes show, if they are those of an image.
std::optional<ImageFormat> image_format(const std::filesystem::path& path);

/// Reads a JPEG, PNG, WebP, GIF, TIFF, BMP, PGM or PPM file, upright, as float32 (channels, height,
/// width) from 0 to 1. Of several frames it reads the first. `channels` is 3 for colour or 1 for
/// grey. With `min_side`, a large image is shrunk while it is decoded, which saves time and memory,
/// but no side gets shorter than that.
Tensor load_image(const std::filesystem::path& path, int channels = 3, std::int64_t min_side = 0);
/// Writes an 8-bit PNG file from (1 or 3, height, width) or (height, width). Floats run from 0 to
/// 1, and are clipped to that; uint8 runs from 0 to 255, and bool is black or white. A failure
/// leaves the old file whole.
void save_image(const std::filesystem::path& path, const Tensor& image);

/// What ImageNet classifiers expect: an image like `load_image`'s, scaled to cover height x width
/// with the usual margin, cropped at its centre, and normalised by ImageNet's mean and deviation.
Tensor preprocess_imagenet(const Tensor& image, std::int64_t height = 224,
                           std::int64_t width = 224);

/// How an image gets the height and width that a model wants.
enum class Fit : std::uint8_t {
  resize,     ///< it is stretched
  letterbox,  ///< it keeps its proportions, between grey borders, as for Ultralytics' detectors
  crop,       ///< it keeps its proportions, and loses what sticks out
  imagenet,   ///< the same, but only the middle 87.5% is kept
};
struct PreprocessOptions {
  Fit fit = Fit::resize;
  /// Subtracted from the values, which run from 0 to 1. One number, or one for each channel. By
  /// default it is ImageNet's for that fit, and otherwise 0.
  std::vector<double> mean{};
  /// What the values are then divided by. By default it is ImageNet's for that fit, and
  /// otherwise 1.
  std::vector<double> std{};
};
/// An image like `load_image`'s, scaled to height x width and normalised.
Tensor preprocess_image(const Tensor& image, std::int64_t height, std::int64_t width,
                        const PreprocessOptions& options = {});

/// A rectangle, in pixels.
struct ImagePlacement {
  std::int64_t top;     ///< negative if rows were cropped
  std::int64_t left;    ///< negative if columns were cropped
  std::int64_t height;  ///< of the whole image, once it is scaled
  std::int64_t width;   ///< of the same
};
/// Where `preprocess_image` puts an image of the first size in a result of the second. It leads
/// from a detector's boxes back to the image.
ImagePlacement place_image(std::int64_t image_height, std::int64_t image_width, std::int64_t height,
                           std::int64_t width, Fit fit);

}  // namespace FALTUNG_API faltung
