// Files of arrays and images.
#include "bind.h"
#include "options.h"
#include "record.h"
#include "unlocked.h"

namespace faltung::python {
namespace {

/// The function, during which other threads run. A disk or a large photo can take seconds.
template <class Result, class... Arguments>
auto without_gil(Result (*f)(Arguments...)) {
  return [f](Arguments... arguments) { return unlocked([&] { return f(arguments...); }); };
}

}  // namespace

void bind_io(nb::module_& m) {
  using FitName = OneOf<"resize", "letterbox", "crop", "imagenet">;
  using Numbers = std::optional<std::vector<double>>;
  def(m, "load_npy", without_gil(load_npy), "path"_a);
  def(m, "load_npy_as_stored", without_gil(load_npy_as_stored), "path"_a);
  def(m, "save_npy", without_gil(save_npy), "path"_a, "tensor"_a);
  def(
      m, "load_safetensors",
      [](const std::filesystem::path& path) { return Arrays{without_gil(load_safetensors)(path)}; },
      "path"_a);
  def(
      m, "save_safetensors",
      [](const std::filesystem::path& path, const Arrays& tensors) {
        without_gil(save_safetensors)(path, tensors);
      },
      "path"_a, "tensors"_a);
  def(m, "load_image", without_gil(load_image), "path"_a, "channels"_a = 3, nb::kw_only(),
      "min_side"_a = 0);
  def(m, "save_image", without_gil(save_image), "path"_a, "image"_a);
  def(m, "preprocess_imagenet", &preprocess_imagenet, "image"_a, "height"_a = 224, "width"_a = 224);
  def(
      m, "preprocess_image",
      [](const Tensor& image, std::int64_t height, std::int64_t width, const FitName& fit,
         const Numbers& mean, const Numbers& deviation) {
        return preprocess_image(image, height, width,
                                {fit.as<Fit>("fit"), mean.value_or(std::vector<double>()),
                                 deviation.value_or(std::vector<double>())});
      },
      "image"_a, "height"_a, "width"_a, nb::kw_only(), "fit"_a = "resize", "mean"_a = nb::none(),
      "std"_a = nb::none());
  Record<ImagePlacement>(m, "ImagePlacement")
      .field("top", &ImagePlacement::top)
      .field("left", &ImagePlacement::left)
      .field("height", &ImagePlacement::height)
      .field("width", &ImagePlacement::width)
      .printable();
  def(
      m, "place_image",
      [](std::int64_t image_height, std::int64_t image_width, std::int64_t height,
         std::int64_t width, const FitName& fit) {
        return place_image(image_height, image_width, height, width, fit.as<Fit>("fit"));
      },
      "image_height"_a, "image_width"_a, "height"_a, "width"_a, "fit"_a);
}

}  // namespace faltung::python
