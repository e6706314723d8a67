// Classifies a photo with an ImageNet model, and prints the five best classes with their logits.
#include <faltung/faltung.h>

#include <algorithm>
#include <iostream>
#include <numeric>

namespace ft = faltung;

int main(int argc, char** argv) try {
  if (argc != 3 && argc != 4) {
    std::cerr << "usage: classify MODEL.onnx PHOTO [LOGITS.npy]\n";
    return 2;
  }
  const ft::Function network = ft::load(argv[1]).compile();
  const ft::Tensor image = ft::preprocess_imagenet(ft::load_image(argv[2]));
  const ft::Tensor output = network({image.reshape({1, 3, 224, 224})}).at(0);
  if (argc == 4) ft::save_npy(argv[3], output);

  const std::span<const float> logits = output.values<float>();
  std::vector<int> classes(logits.size());
  std::iota(classes.begin(), classes.end(), 0);
  std::stable_sort(classes.begin(), classes.end(),
                   [&](int a, int b) { return logits[a] > logits[b]; });
  classes.resize(std::min<std::size_t>(classes.size(), 5));
  for (const int index : classes) std::cout << index << ' ' << logits[index] << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << "classify: " << error.what() << '\n';
  return 2;
}
