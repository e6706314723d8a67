// What only the C++ API shows. The tests of the command compare with NumPy and Pillow.
#include <filesystem>

#include "support/testing.h"

namespace faltung::test {
namespace {

TEST(Npy, KeepsEveryTypeAndRank) {
  Rng rng(1);
  const std::filesystem::path path =
      ::testing::TempDir() + "faltung_" + std::to_string(std::random_device()()) + ".npy";
  for (const DType dtype : {DType::float32, DType::float64, DType::float16, DType::int64,
                            DType::int32, DType::int8, DType::uint8, DType::boolean}) {
    for (const Extents& shape : {Extents{}, Extents{5}, Extents{2, 0}, Extents{2, 3, 4}}) {
      const Tensor tensor = random_tensor(rng, shape, dtype);
      save_npy(path, tensor);
      EXPECT_TRUE(close(load_npy(path), tensor, 0));
    }
  }
  EXPECT_ERROR(Error, load_image(path), path.string() + ": this is not a JPEG or PNG image");
  EXPECT_ERROR(Error, load_image(path, 2), "1 or 3 channels, not 2");
  EXPECT_ERROR(Error, save_npy(path, Tensor()), "holds nothing");
  std::filesystem::remove(path);
  EXPECT_ERROR(Error, load_npy(path), path.string() + ": cannot read it: No such file");
}

TEST(PreprocessImagenet, CropsTheCentreAndNormalises) {
  // 8x8 already covers 7x7 with its margin, and half a pixel of margin rounds to none.
  Rng rng(2);
  const Tensor image = random_tensor(rng, {1, 8, 8});
  std::vector<float> expected(49);
  for (int i = 0; i < 49; ++i) {
    expected[i] = (image.values<float>()[i / 7 * 8 + i % 7] - 0.449F) / 0.226F;
  }
  EXPECT_TRUE(close(preprocess_imagenet(image, 7, 7), floats(expected, {1, 7, 7}), 1e-6));
  EXPECT_ERROR(ShapeError, preprocess_imagenet(image.reshape({8, 8, 1})), "float32[8,8,1]");
  EXPECT_ERROR(ShapeError, preprocess_imagenet(image.astype(DType::uint8)), "expected floats");
  EXPECT_ERROR(ShapeError, preprocess_imagenet(image, 0, 7), "cannot crop to 0x7");
}

}  // namespace
}  // namespace faltung::test
