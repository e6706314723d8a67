// Files of arrays and images. Every Error from here names the file and the cause.
#pragma once

#include <faltung/tensor.h>

#include <cstdint>
#include <filesystem>

namespace FALTUNG_API faltung {

/// Reads a .npy file of any order, byte order and real numeric type. int16 and uint16 become int32,
/// uint32 and uint64 become int64, and a long double becomes float64.
Tensor load_npy(const std::filesystem::path& path);
/// The same, but every integer keeps its type.
Tensor load_npy_as_stored(const std::filesystem::path& path);
/// Writes a .npy file. The format has no bfloat16.
void save_npy(const std::filesystem::path& path, const Tensor& tensor);

/// Reads a JPEG, PNG, BMP, PGM or PPM file, upright, as float32 (channels, height, width) from 0 to
/// 1. `channels` is 3 for colour or 1 for grey.
Tensor load_image(const std::filesystem::path& path, int channels = 3);
/// Writes an 8-bit PNG file from (1 or 3, height, width) or (height, width). Floats run from 0 to
/// 1, and are clipped to that; uint8 runs from 0 to 255, and bool is black or white.
void save_image(const std::filesystem::path& path, const Tensor& image);

/// What ImageNet classifiers expect: an image like `load_image`'s, scaled to cover height x width
/// with the usual margin, cropped at its centre, and normalised by ImageNet's mean and deviation.
Tensor preprocess_imagenet(const Tensor& image, std::int64_t height = 224,
                           std::int64_t width = 224);

}  // namespace FALTUNG_API faltung
