// Times the ways in which the CPU can run one channels-last convolution:
//
//   conv_choices THREADS SECONDS PASS FILTERS KERNEL STRIDE PADDING DILATION GROUPS N C SIZE...
//
// It prints the milliseconds and the name of each on a line, with the cost model's choice first.
#include <faltung/faltung.h>

#include <chrono>
#include <random>

#include "cpu/conv/choice.h"

namespace {

using namespace faltung;
using namespace faltung::cpu;

/// Of each method. The cost model ranks them, and the rest are far behind.
constexpr int kTilings = 4;
constexpr int kRounds = 5;

Tensor random_floats(Int count) {
  std::minstd_rand bits(count);
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<float> values(count);
  for (float& value : values) value = uniform(bits);
  return Tensor::from(values, {count});
}

Expr layer(const std::vector<std::string>& words, Algorithm algorithm) {
  Extents numbers;
  for (const std::string& word : std::span(words).subspan(1)) numbers.push_back(std::stoll(word));
  const Shape shape(numbers.begin() + 6, numbers.end());
  const Shape size(shape.begin() + 2, shape.end());
  Shape filters(shape.size(), numbers[1]);
  filters[0] = numbers[0];
  filters[1] = numbers[7] / numbers[5];
  const ConvOptions options{numbers[2], numbers[3], numbers[4], numbers[5], false, algorithm};
  const Expr x = input("x", shape);
  const Expr w = input("w", filters);
  Expr y = conv(x, w, options);
  const Expr dy = input("dy", y.shape());
  if (words[0] == "input_grad") y = conv_input_grad(dy, w, size, options);
  if (words[0] == "weight_grad")
    y = conv_weight_grad(x, dy, Shape(size.size(), numbers[1]), options);

  Conv op = *as<Conv>(y);
  op.layouts = {Channels::last, Channels::last};
  const Expr& second = operand(y, 1);
  return make(op, {moveaxis(operand(y), 1, -1), second.is(w) ? w : moveaxis(second, 1, -1)});
}

class Race {
 public:
  Race(const Expr& y, int threads)
      : threads_(threads, true),
        a_(random_floats(count(operand(y)))),
        b_(random_floats(count(operand(y, 1)))),
        y_(Tensor::empty(DType::float32, {count(y)})) {}

  /// Enters the choice for y, and the other ways that its algorithm leaves open.
  void enter(const Expr& y) {
    const bool is_weight_grad = as<Conv>(y)->pass == ConvPass::weight_grad;
    const Placement placement{{false, !is_weight_grad}, {0, 0}};
    const Request request{y.node(), placement, threads_, Math::standard};
    const auto add = [&](const ConvChoice& choice) {
      const auto same = [&](const Entrant& each) { return each.choice.method == choice.method; };
      if (std::ranges::count(entrants_, choice, &Entrant::choice) == 0 &&
          std::ranges::count_if(entrants_, same) < kTilings) {
        entrants_.push_back(
            {choice, (is_weight_grad ? weight_grad_kernel : conv_kernel)(request, choice)});
      }
    };
    add((is_weight_grad ? choose_weight_grad : choose_conv)(request));
    std::ranges::for_each((is_weight_grad ? weight_grad_choices : conv_choices)(request), add);
  }

  /// Many short turns, so that the host's bad moments fall on all alike.
  void run(double seconds) {
    for (Entrant& each : entrants_) take_turn(each, 0);
    for (int round = 0; round < kRounds; ++round) {
      const double best = std::ranges::min(entrants_, {}, &Entrant::seconds).seconds;
      const auto is_close = [&](const Entrant& each) {
        return &each == entrants_.data() || each.seconds < 1.5 * best;
      };
      const auto turns = static_cast<double>(kRounds * std::ranges::count_if(entrants_, is_close));
      for (Entrant& each : entrants_) {
        if (is_close(each)) take_turn(each, seconds / turns);
      }
    }
    for (const Entrant& each : entrants_)
      fmt::print("{} {}\n", 1e3 * each.seconds, to_string(each.choice));
  }

 private:
  struct Entrant {
    ConvChoice choice;
    Kernel kernel;
    /// The least so far: noise only ever adds time.
    double seconds = HUGE_VAL;
  };

  void take_turn(Entrant& entrant, double seconds) {
    using Clock = std::chrono::steady_clock;
    const Kernel& kernel = entrant.kernel;
    const Tensor scratch = Tensor::empty(DType::uint8, {kernel.scratch_bytes});
    const Tensor packed =
        kernel.packing ? Tensor::empty(DType::uint8, {kernel.packing->bytes}) : b_;
    const std::array operands = {Address::of(a_), Address::of(packed)};
    threads_.session([&] {
      if (kernel.packing) kernel.packing->run(Address::of(b_), Address::of(packed));
      // The first run fills the caches.
      for (int runs = 0; runs < 2 || seconds > 0; ++runs) {
        const auto start = Clock::now();
        kernel.run({operands, Address::of(y_), Address::of(scratch)});
        const std::chrono::duration<double> taken = Clock::now() - start;
        entrant.seconds = std::min(entrant.seconds, taken.count());
        seconds -= taken.count();
      }
    });
    if (!expected_) expected_ = y_.copy();
    check(entrant.choice);
  }

  void check(const ConvChoice& choice) const {
    const auto expected = expected_.values<float>();
    const auto actual = y_.values<float>();
    double error = 0;
    double norm = 0;
    for (std::size_t i = 0; i < actual.size(); ++i) {
      error += (actual[i] - expected[i]) * (actual[i] - expected[i]);
      norm += expected[i] * expected[i];
    }
    if (!(error <= 1e-8 * norm)) fail("{} gives another result", to_string(choice));
  }

  Threads threads_;
  Tensor a_, b_, y_, expected_;
  std::vector<Entrant> entrants_;
};

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 3, argv + argc);
  const Expr chosen = layer(words, Algorithm::automatic);
  const Window& window = as<Conv>(chosen)->window;
  Race race(chosen, std::stoi(argv[1]));
  race.enter(chosen);
  race.enter(layer(words, Algorithm::gemm));
  if (product(window.stride) == 1) {
    race.enter(layer(words, Algorithm::fft));
    if (words[2] == "3") race.enter(layer(words, Algorithm::winograd));
  }
  race.run(std::stod(argv[2]));
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
