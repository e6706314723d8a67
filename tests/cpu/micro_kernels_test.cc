// The micro-kernels, called directly, against plain loops in double.
#include <cmath>

#include "cpu/simd/kernels.h"
#include "support/fenced.h"
#include "support/targets.h"

namespace faltung::test {
namespace {

class MicroKernels : public EachTarget {};
INSTANTIATE_FOR_EACH_TARGET(MicroKernels);

/// A result whose rows have gaps, with a random epilogue.
template <class T>
struct Result {
  Rng& rng;
  Int rows, columns;
  Int pitch = columns + 3;
  Int size = (rows - 1) * pitch + columns;
  Fenced<T> values{size};
  Fenced<T> addend{rng, size};
  Fenced<T> bias{rng, columns};
  Extents offsets{};
  simd::Epilogue<T> epilogue{};

  simd::Output<T> output() {
    for (Int i = 0; i < rows; ++i) offsets.push_back(i * pitch);
    if (random_int(rng, 0, 1) == 1) epilogue.bias = bias.data();
    if (random_int(rng, 0, 1) == 1) epilogue.addend = addend.data();
    if (random_int(rng, 0, 3) == 0) epilogue = {epilogue.bias, epilogue.addend, -1, 2};
    return {values.data(), offsets.data(), epilogue};
  }

  /// `term(i, j, k)` is the kth of the terms of row i and column j.
  template <class Term>
  void expect_sums(Int terms, double roundoff, const Term& term) const {
    for (Int at = 0; at < size; ++at) {
      const Int j = at % pitch;
      if (j >= columns) {
        ASSERT_TRUE(std::isnan(values[at])) << "a write between the rows";
        continue;
      }
      double sum = (epilogue.bias ? bias[j] : 0.0) + (epilogue.addend ? addend[at] : 0.0);
      double magnitude = 2;
      for (Int k = 0; k < terms; ++k) {
        const double value = term(at / pitch, j, k);
        sum += value;
        magnitude += std::abs(value);
      }
      ASSERT_NEAR(values[at], std::clamp<double>(sum, epilogue.low, epilogue.high),
                  4 * roundoff * magnitude)
          << "row " << at / pitch << " of " << rows << ", column " << j << " of " << columns << ", "
          << terms << " terms";
    }
  }
};

template <class T>
constexpr double kEpsilon = std::numeric_limits<T>::epsilon();

template <class A, class B, class C>
void check_gemm(Rng& rng, const simd::GemmConfig<A, B, C>& config, Int rows, Int columns,
                Int segments, Int depth) {
  const Int terms = segments * depth;
  const Int step = random_int(rng, 1, 2);
  const Int run = (depth - 1) * step + 1;
  const Fenced<A> a(rng, segments * rows * run);
  // The segments of a row are given one by one, or as shifts from the first.
  std::vector<const A*> starts;
  Extents shifts;
  for (Int i = 0; i < segments * rows; ++i) starts.push_back(&a[i * run]);
  for (Int s = 0; s < segments; ++s) shifts.push_back(s * rows * run);

  const Int padded = round_up(columns, config.lanes);
  const Fenced<C> panels(rng, terms * padded);
  const auto width = [&](Int first) { return std::min(config.panel_width, padded - first); };
  const Fenced<C> scales(padded);
  for (Int j = 0; j < padded; ++j) scales[j] = std::ldexp(C{1}, -8 - static_cast<int>(j % 5));
  const Fenced<B> packed(terms * padded);
  for (Int j = 0; j < padded && config.pack != nullptr; j += config.panel_width) {
    config.pack(&panels[j * terms], &scales[j], &packed[j * terms], terms, width(j));
  }
  if (config.pack == nullptr) std::memcpy(packed.data(), panels.data(), terms * padded * sizeof(B));

  Result<C> c{rng, rows, columns};
  config.gemm({.rows = rows,
               .columns = columns,
               .segments = segments,
               .depth = depth,
               .a = starts.data(),
               .a_step = step,
               .b = packed.data(),
               .c = c.output(),
               .shifts = random_int(rng, 0, 1) == 1 ? shifts.data() : nullptr,
               .scales = scales.data()});
  c.expect_sums(terms, std::is_same_v<B, Half> ? 0x1p-13 : kEpsilon<C>, [&](Int i, Int j, Int k) {
    const Int first = j - j % config.panel_width;
    return double{a[(k / depth * rows + i) * run + k % depth * step]} *
           panels[first * terms + k * width(first) + j - first];
  });
}

template <class F>
void for_each_config(const F& f) {
  std::apply([&](const auto&... configs) { (f(configs), ...); }, simd::gemm_configs());
}

TEST_P(MicroKernels, GemmServesEveryRowCountAndTail) {
  Rng rng(1);
  for_each_config([&](const auto& config) {
    SCOPED_TRACE(config.name);
    for (Int rows = 1; rows <= 2 * config.tile_rows + 1; ++rows) {
      for (Int columns = 1; columns <= config.panel_width + config.lanes + 1; ++columns) {
        ASSERT_NO_FATAL_FAILURE(
            check_gemm(rng, config, rows, columns, random_int(rng, 1, 2), random_int(rng, 1, 5)));
      }
    }
  });
}

TEST_P(MicroKernels, GemmAddsUpSeveralBlocks) {
  Rng rng(2);
  for_each_config([&](const auto& config) {
    SCOPED_TRACE(config.name);
    check_gemm(rng, config, 7, config.panel_width + 3, 1, 1001);
    check_gemm(rng, config, 5, config.panel_width, 9, 100);
    check_gemm(rng, config, 2, 3, 2, 400);
    check_gemm(rng, config, 400, 2, 1, 390);
    check_gemm(rng, config, 60, 2 * config.panel_width + 1, 1, 3);
  });
}

TEST_P(MicroKernels, GemmRoundsALargeAddendOnce) {
  // Each block's sum is below half a unit in the addend's last place, and their total is not.
  constexpr Int kDepth = 4096;
  const simd::GemmConfig<float> config = simd::gemm_config<float>();
  const std::vector<float> a(kDepth, 1);
  const std::vector<float> b(kDepth * config.lanes, 0x1p-34F);
  const float* start = a.data();
  const Int row = 0;
  float c = 1;
  config.gemm({.rows = 1,
               .columns = 1,
               .segments = 1,
               .depth = kDepth,
               .a = &start,
               .b = b.data(),
               .c = {&c, &row, {.addend = &c}}});
  EXPECT_EQ(c, 1 + 0x1p-22F);
}

template <class T>
void check_windows(Rng& rng, Int width, Int channels, Int run, Int stride) {
  constexpr Int kRuns = 2;
  const Int lanes = simd::gemm_config<T>().lanes;
  const Int line = (width - 1) * stride + run;
  const Fenced<T> x(rng, kRuns * line * channels);
  std::vector<const T*> pixels;
  for (Int i = 0; i < kRuns * line; ++i) pixels.push_back(&x[i * channels]);
  pixels.resize(pixels.size() + simd::Windows<T>::kSpare, pixels.back());
  const Int taps = kRuns * run;
  const Fenced<T> weights(rng, taps * round_up(channels, lanes));
  const Extents starts = {0};
  const Extents runs = {0, line};
  const simd::Windows<T> windows{pixels.data(), starts, runs, width, run, stride, channels};
  const auto pixel = [&](Int o, Int c, Int t) {
    return double{pixels[t / run * line + o * stride + t % run][c]};
  };

  Result<T> y{rng, width, channels};
  simd::channelwise<T>().weigh(windows, weights.data(), y.output());
  y.expect_sums(taps, kEpsilon<T>, [&](Int o, Int c, Int t) {
    return pixel(o, c, t) * weights[(c / lanes * taps + t) * lanes + c % lanes];
  });
  if (run > 1) return;
  Result<T> sums{rng, width, channels};
  simd::channelwise<T>().sum(windows, nullptr, sums.output());
  sums.expect_sums(taps, kEpsilon<T>, pixel);
  Result<T> maxima{rng, width, channels};
  simd::channelwise<T>().maximum(windows, nullptr, maxima.output());
  maxima.expect_sums(1, kEpsilon<T>,
                     [&](Int o, Int c, Int) { return std::max(pixel(o, c, 0), pixel(o, c, 1)); });
}

TEST_P(MicroKernels, WindowsServeEveryWidthAndTail) {
  Rng rng(3);
  for (Int width = 1; width <= 11; ++width) {
    for (Int channels = 1; channels <= 2 * simd::gemm_config<float>().lanes + 1; ++channels) {
      const Int stride = random_int(rng, 1, 2);
      const Int run = simd::longest_run(2 * random_int(rng, 0, 3) + 1, stride);
      ASSERT_NO_FATAL_FAILURE(check_windows<float>(rng, width, channels, run, stride));
      ASSERT_NO_FATAL_FAILURE(check_windows<double>(rng, width, channels, 1, stride));
    }
  }
}

template <class T>
void check_planar_dot(Rng& rng, Int rows, Int terms) {
  const Int lanes = simd::gemm_config<T>().lanes;
  const Int pixels = 3 * lanes;
  const Fenced<T> a(rng, rows * pixels);
  const Fenced<T> x(rng, terms * pixels);
  Fenced<T> mask(pixels);
  mask[pixels - 1] = 0;
  Extents offsets(terms + simd::Planes<T>::kSpare);
  for (Int k = 0; k < terms; ++k) offsets[k] = k * pixels;
  const Extents vectors = {0, lanes, 2 * lanes};
  Result<T> c{rng, rows, terms};
  simd::Output<T> output = c.output();
  output.epilogue.bias = c.epilogue.bias = nullptr;
  simd::planar_products<T>().dot(a.data(), rows, pixels,
                                 {x.data(), offsets.data(), vectors.data(), terms, 3}, mask.data(),
                                 output);
  c.expect_sums(pixels - 1, kEpsilon<T>,
                [&](Int i, Int j, Int p) { return double{a[i * pixels + p]} * x[j * pixels + p]; });
}

TEST_P(MicroKernels, PlanarDotServesEveryRowCountAndTail) {
  Rng rng(4);
  for (Int rows = 1; rows <= 9; ++rows) {
    for (Int terms = 1; terms <= 9; ++terms) {
      ASSERT_NO_FATAL_FAILURE(check_planar_dot<float>(rng, rows, terms));
      ASSERT_NO_FATAL_FAILURE(check_planar_dot<double>(rng, rows, terms));
    }
  }
}

TEST_P(MicroKernels, TransposeServesEveryTail) {
  Rng rng(5);
  for (Int rows = 1; rows <= 19; ++rows) {
    for (Int columns = 1; columns <= 19; ++columns) {
      const Fenced<float> from(rng, rows * columns);
      const Fenced<float> to(rows * columns);
      simd::copies().transpose(from.data(), columns, to.data(), rows, rows, columns);
      for (Int i = 0; i < rows * columns; ++i)
        ASSERT_EQ(to[i % columns * rows + i / columns], from[i]);
    }
  }
}

}  // namespace
}  // namespace faltung::test
