// Trains a small convolutional network on Fashion-MNIST, and saves it as ONNX. The data is Debian's
// package dataset-fashion-mnist. The model takes pixels from 0 to 1.
#include <faltung/faltung.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <numeric>
#include <random>

namespace ft = faltung;
namespace nn = faltung::nn;

namespace {

constexpr int kEpochs = 2;
constexpr std::int64_t kBatch = 64, kPixels = 28 * 28;
constexpr double kPeakRate = 3e-3, kWarmUp = 0.15;

/// What follows the header in a compressed IDX file.
std::vector<std::uint8_t> read_idx(const std::string& path, int header) {
  gzFile file = gzopen(path.c_str(), "rb");
  if (file == nullptr) throw ft::Error(path + ": cannot open it; install dataset-fashion-mnist");
  std::vector<std::uint8_t> bytes;
  std::array<std::uint8_t, 1 << 16> chunk{};
  int count = 0;
  while ((count = gzread(file, chunk.data(), chunk.size())) > 0) {
    bytes.insert(bytes.end(), chunk.begin(), chunk.begin() + count);
  }
  if (gzclose(file) != Z_OK || count < 0 || std::ssize(bytes) <= header) {
    throw ft::Error(path + ": it is damaged");
  }
  return {bytes.begin() + header, bytes.end()};
}

struct Data {
  std::vector<std::uint8_t> pixels, labels;
  std::vector<std::int64_t> order;

  explicit Data(const std::string& stem)
      : pixels(read_idx(stem + "-images-idx3-ubyte.gz", 16)),
        labels(read_idx(stem + "-labels-idx1-ubyte.gz", 8)),
        order(labels.size()) {
    if (std::ssize(pixels) != size() * kPixels) throw ft::Error(stem + ": not one label an image");
    std::iota(order.begin(), order.end(), 0);
  }
  std::int64_t size() const { return std::ssize(labels); }

  /// The images and the labels from position `first` of the order on.
  std::vector<ft::Tensor> batch(std::int64_t first) const {
    const std::int64_t count = std::min(kBatch, size() - first);
    std::vector<float> x;
    std::vector<std::int64_t> t;
    for (const std::int64_t i : std::span(order).subspan(first, count)) {
      for (std::int64_t j = 0; j < kPixels; ++j) x.push_back(pixels[i * kPixels + j] / 255.0F);
      t.push_back(labels[i]);
    }
    return {ft::Tensor::from(x, {count, 1, 28, 28}), ft::Tensor::from(t, {count})};
  }
};

nn::Layer small_cnn(const ft::Random& rng) {
  const auto block = [&](int inputs, int outputs) {
    return nn::Sequential{
        nn::Conv(inputs, outputs, 3, {.padding = ft::Padding::same(), .bias = false, .rng = rng}),
        nn::BatchNorm(outputs), ft::relu, nn::MaxPool(2)};
  };
  return nn::Sequential{block(1, 32),  block(32, 64),
                        nn::Flatten(), nn::Linear(64 * 7 * 7, 128, {.rng = rng}),
                        ft::relu,      nn::Linear(128, 10, {.rng = rng})};
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2 && argc != 3) {
    std::fputs("usage: fashion_mnist OUTPUT.onnx [DATA_FOLDER]\n", stderr);
    return 2;
  }
  const std::string folder = argc == 3 ? argv[2] : "/usr/share/datasets/fashion-mnist";
  Data train(folder + "/train");
  const Data test(folder + "/t10k");

  const nn::Layer network = small_cnn(ft::Random(0));
  const ft::Expr x = ft::input("image", {"n", 1, 28, 28});
  const ft::Expr t = ft::input("label", {"n"}, ft::DType::int64);
  const ft::Expr loss = ft::mean(ft::cross_entropy(network(x, /*training=*/true), t));
  const ft::optim::AdamW optimizer(network.parameters());
  const ft::Function step = ft::function({x, t}, {loss}, {.updates = optimizer.updates(loss)});
  const ft::Expr logits = network(x);
  const ft::Function count_right =
      ft::function({x, t}, {ft::sum(ft::equal(ft::argmax(logits, {.axis = 1}), t))});

  std::mt19937 shuffler(0);
  const std::int64_t steps = train.size() / kBatch;
  for (int epoch = 0; epoch < kEpochs; ++epoch) {
    std::ranges::shuffle(train.order, shuffler);
    double total = 0;
    for (std::int64_t i = 0; i < steps; ++i) {
      // The rate rises to its peak, and then falls to nothing.
      const double done = (epoch + (i + 0.5) / steps) / kEpochs;
      optimizer.set_lr(kPeakRate * std::min(done / kWarmUp, (1 - done) / (1 - kWarmUp)));
      total += step(train.batch(i * kBatch))[0].values<float>()[0];
    }
    std::int64_t right = 0;
    for (std::int64_t first = 0; first < test.size(); first += kBatch) {
      right += count_right(test.batch(first))[0].values<std::int64_t>()[0];
    }
    std::printf("epoch %d: loss %.3f, test accuracy %.2f%%\n", epoch + 1, total / steps,
                100.0 * right / test.size());
    std::fflush(stdout);
  }
  ft::save(argv[1], {x}, {logits});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "fashion_mnist: %s\n", error.what());
  return 2;
}
