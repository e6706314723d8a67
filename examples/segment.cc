// Segments photos of any size with one compiled model, and writes each mask beside its photo. The
// model takes (1, 3, height, width) from 0 to 1, and gives a score for each class and position.
#include <faltung/faltung.h>

#include <filesystem>
#include <iostream>

namespace ft = faltung;

namespace {

/// From a photo to its classes as shades of grey. The work around the model is compiled with it.
ft::Function compile_segmenter(const ft::Model& model) {
  const auto build = [model](const std::vector<ft::Expr>& inputs) {
    const ft::Expr& photo = inputs[0];
    const ft::Expr scores = model({ft::expand_dims(photo, {0})}).at(0);
    // Many models give their scores at a lower resolution.
    const ft::Expr full = ft::resize(
        scores, {.size = {photo.shape(1), photo.shape(2)}, .mode = ft::Interpolation::linear});
    return std::vector{ft::argmax(full, {.axis = 1}) / (scores.shape(1) - 1)};
  };
  return ft::function_per_shape({ft::input("photo", {3, "height", "width"})}, build);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3) {
    std::cerr << "usage: segment MODEL.onnx PHOTO...\n";
    return 2;
  }
  const ft::Function segment = compile_segmenter(ft::load(argv[1]));
  for (int i = 2; i < argc; ++i) {
    const auto mask = std::filesystem::path(argv[i]).concat(".mask.png");
    ft::save_image(mask, segment({ft::load_image(argv[i])})[0]);
    std::cout << mask.string() << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "segment: " << error.what() << '\n';
  return 2;
}
