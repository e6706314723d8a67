#include "functions/fourier.h"

#include <faltung/array.h>
#include <faltung/elementwise.h>

#include <bit>
#include <cmath>
#include <numbers>

#include "ops/movement.h"

namespace faltung {
namespace {

/// Up to this length, one matrix is faster than two rounds of small ones.
constexpr Int kLongestMatrix = 256;

/// Vocoders take a phase as atan(imaginary / real), and add pi only if the imaginary part is above
/// 0. Turning each root by this much, far below float32's rounding, gives a negative real bin the
/// phase +pi that they were trained with, and keeps 0 / 0 away.
constexpr double kTilt = 4e-16;

/// exp(-2 pi i * turns(row, column) / n).
template <class Turns>
Complex roots(Int rows, Int columns, Int n, DType dtype, const Turns& turns) {
  std::vector<double> real;
  std::vector<double> imaginary;
  for (Int i = 0; i < rows * columns; ++i) {
    const Int k = (turns(i / columns, i % columns) + n / 2) % n - n / 2;
    const double angle =
        -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(n) - kTilt;
    real.push_back(std::cos(angle));
    imaginary.push_back(std::sin(angle));
  }
  return {constant(Tensor::from(real, {rows, columns}).astype(dtype)),
          constant(Tensor::from(imaginary, {rows, columns}).astype(dtype))};
}

template <class Multiply>
Complex complex_product(const Complex& a, const Complex& b, const Multiply& times) {
  if (!a.imaginary) return {times(a.real, b.real), times(a.real, b.imaginary)};
  return {times(a.real, b.real) - times(a.imaginary, b.imaginary),
          times(a.real, b.imaginary) + times(a.imaginary, b.real)};
}

Complex operator*(const Complex& a, const Complex& b) { return complex_product(a, b, multiply); }
Complex conjugate(const Complex& x) { return {x.real, x.imaginary ? -x.imaginary : Expr()}; }

Complex first_of(const Complex& x, Int count) {
  return x.each([=](const Expr& part) { return part[{Ellipsis{}, Range{0, count}}]; });
}

/// Cooley and Tukey's: transforms of the columns of an a x b matrix, and then of its rows.
Complex in_two_rounds(const Complex& x, Int a, Int b) {
  const Shape shape = x.real.shape();
  const Size count = floor_divide(element_count(shape), a * b);
  const auto turned = [](const Expr& part) { return swapaxes(part, 1, 2); };
  const Complex columns =
      x.each([&](const Expr& part) { return turned(part.reshape({count, a, b})); });
  const Complex twiddled =
      fourier_transform(columns, a) * roots(b, a, a * b, x.real.dtype(), std::multiplies());
  return fourier_transform(twiddled.each(turned), b).each([&](const Expr& part) {
    return turned(part).reshape(shape);
  });
}

/// Bluestein's, for a prime length: a convolution with a chirp, at a length that is a power of two.
Complex as_convolution(const Complex& x, Int n) {
  const auto length = static_cast<Int>(std::bit_ceil(static_cast<std::uint64_t>(2 * n)));
  const Complex chirp = roots(1, length, 2 * n, x.real.dtype(), [=](Int /*row*/, Int i) {
                          const Int distance = std::min(i, length - i);
                          return distance * distance;
                        }).each([](const Expr& part) { return part[{0}]; });
  const Complex signal = (x * first_of(chirp, n)).each([=](const Expr& part) {
    return pad_axis(part, part.ndim() - 1, 0, length);
  });
  const Complex spectrum =
      fourier_transform(signal, length) * fourier_transform(conjugate(chirp), length);
  return first_of(inverse_fourier_transform(spectrum), n) * first_of(chirp, n);
}

}  // namespace

Complex fourier_transform(const Complex& x, Int bins) {
  constexpr Int kLongest = 1 << 24;
  const Int n = x.real.shape(-1).value();
  if (n < 1 || n > kLongest)
    fail<ShapeError>("a Fourier transform has from 1 to {} points, not {}", kLongest, n);
  if (n <= kLongestMatrix)
    return complex_product(x, roots(n, bins, n, x.real.dtype(), std::multiplies()), matmul);
  auto factor = static_cast<Int>(std::sqrt(static_cast<double>(n)));
  while (n % factor != 0) --factor;
  return first_of(factor > 1 ? in_two_rounds(x, factor, n / factor) : as_convolution(x, n), bins);
}

Complex inverse_fourier_transform(const Complex& x) {
  const Int n = x.real.shape(-1).value();
  return conjugate(fourier_transform(conjugate(x), n)).each([=](const Expr& part) {
    return part / n;
  });
}

}  // namespace faltung
