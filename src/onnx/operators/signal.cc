// Fourier transforms, window functions and mel filters.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include <cmath>
#include <numbers>

#include "functions/fourier.h"
#include "functions/promote.h"
#include "onnx/operators.h"
#include "onnx/operators/inputs.h"
#include "ops/movement.h"

namespace faltung::onnx {
namespace {

/// A signal, whose last axis holds its real part and perhaps its imaginary one.
Complex signal_of(Call& in) {
  const Expr x = floats(in, 0);
  if (x.ndim() < 2 || (x.shape(-1) != 1 && x.shape(-1) != 2))
    fail<ShapeError>("the signal is {}, but must end in an axis of 1 or 2", x);
  return {x[{Ellipsis{}, 0}], x.shape(-1) == 2 ? x[{Ellipsis{}, 1}] : Expr()};
}

Expr joined(const Complex& x) {
  return x.imaginary ? stack({x.real, x.imaginary}, -1) : expand_dims(x.real, {-1});
}

/// Cuts the last axis to this length, or fills it up with zeros.
Complex with_length(const Complex& x, Int length) {
  return x.each([=](const Expr& part) {
    return pad_axis(part[{Ellipsis{}, Range{0, length}}], part.ndim() - 1, 0, length);
  });
}

Complex forward(const Complex& x, bool is_onesided) {
  const Int length = x.real.shape(-1).value();
  return fourier_transform(x, is_onesided ? length / 2 + 1 : length);
}

/// The real signal. Each bin stands for its mirror image too, unless it is its own.
Complex from_onesided(const Complex& spectrum, Int length) {
  const Expr k = arange(length / 2 + 1);
  const Expr times = where(equal(remainder(2 * k, length), 0), 1, 2);
  const Complex doubled =
      with_length(spectrum, length / 2 + 1).each([&](const Expr& x) { return x * times; });
  return {inverse_fourier_transform(with_length(doubled, length)).real};
}

Expr dft(Call& in) {
  Complex x = signal_of(in);
  Int given = in.opset() < 20 ? in.integer("axis", 1) : -2;
  if (in.opset() >= 20 && in.has(2)) given = one_size(in, 2).value();
  const int axis = to_axis(given, in[0].ndim());
  if (axis == x.real.ndim())
    fail<ShapeError>("axis {} of {} holds the complex parts", given, in[0]);
  x = x.each([=](const Expr& part) { return moveaxis(part, axis, -1); });
  const bool is_inverse = in.flag("inverse");
  const bool is_onesided = in.flag("onesided");
  const Size own = is_inverse && is_onesided ? 2 * (x.real.shape(-1) - 1) : x.real.shape(-1);
  const Int length = (in.has(1) ? one_size(in, 1) : own).value();
  if (length < 1) fail<ShapeError>("dft_length is {}, but must be at least 1", length);
  check_limits({length});
  if (!is_inverse) {
    x = forward(with_length(x, length), is_onesided);
  } else {
    x = is_onesided ? from_onesided(x, length) : inverse_fourier_transform(with_length(x, length));
  }
  return joined(x.each([=](const Expr& part) { return moveaxis(part, -1, axis); }));
}

Expr stft(Call& in) {
  // ONNX Runtime takes a real signal without the last axis too, and exporters rely on that.
  if (in[0].ndim() != 2) with_axes(in, 0, 3);
  const Complex x = in[0].ndim() == 2 ? Complex{floats(in, 0)} : signal_of(in);
  const Size& total = x.real.shape(1);
  const Int step = one_size(in, 1).value();
  Size length = in.has(2) ? with_axes(in, 2, 1).shape(0) : total;
  if (in.has(3)) length = one_size(in, 3);
  if (step < 1 || provably_less(total, length))
    fail<ShapeError>("{} has no frames of {} every {} samples", in[0], length, step);
  const Expr places =
      counting(floor_divide(total - length, step) + 1, 0, 2) * step + arange(length);
  const Complex frames = x.each([&](const Expr& part) {
    const Expr samples = take(part, places, 1);
    return in.has(2) ? samples * expect_shape(in[2], {length}, "the window") : samples;
  });
  return joined(forward(frames, in.flag("onesided", true)));
}

DType output_type(Call& in) { return element_type(in.integer("output_datatype", 1)); }

/// terms[0] - terms[1] cos(a) + terms[2] cos(2a), where a turns once over the window.
Expr cosine_window(Call& in, const std::array<double, 3>& terms) {
  const Int size = one_size(in, 0).value();
  if (size < 0) fail<ShapeError>("the size is {}", size);
  const double period = static_cast<double>(size) - (in.flag("periodic", true) ? 0 : 1);
  const Expr angle = arange(size).astype(DType::float64) * (2 * std::numbers::pi / period);
  return (terms[0] - terms[1] * cos(angle) + terms[2] * cos(2 * angle)).astype(output_type(in));
}

Expr hamming_window(Call& in) {
  if (in.opset() < 29) return cosine_window(in, {25.0 / 46, 21.0 / 46, 0});
  return cosine_window(in, {in.real("alpha", 0.54F), in.real("beta", 0.46F), 0});
}

/// Triangles whose corners lie on whole bins, evenly spaced on the mel scale.
Expr mel_weight_matrix(Call& in) {
  const Int bands = one_size(in, 0).value();
  const Int length = one_size(in, 1).value();
  const Int rate = one_size(in, 2).value();
  if (bands < 0 || length < 0 || rate < 1)
    fail<ModelError>("{} bands, {} points and a rate of {} make no filters", bands, length, rate);
  const double low = std::log1p(one_real(in, 3) / 700);
  const double step = (std::log1p(one_real(in, 4) / 700) - low) / static_cast<double>(bands + 2);
  const auto corner = [&](Int first) {
    const Expr hertz = 700 * expm1((arange(bands) + first).astype(DType::float64) * step + low);
    return floor(hertz * (length + 1) / rate);
  };
  const Expr bin = counting(length / 2 + 1, 0, 2).astype(DType::float64);
  const Expr peak = corner(1);
  const Expr slope = where(less(bin, peak), peak - corner(0), corner(2) - peak);
  return maximum(1 - abs(bin - peak) / maximum(slope, 1), 0).astype(output_type(in));
}

}  // namespace

Operators signal_operators() {
  return {
      {"DFT", 17, "-s", dft},
      {"STFT", 17, "-s", stft},
      {"BlackmanWindow", 17, "s", [](Call& in) { return cosine_window(in, {0.42, 0.5, 0.08}); }},
      {"HammingWindow", 17, "s", hamming_window},
      {"HannWindow", 17, "s", [](Call& in) { return cosine_window(in, {0.5, 0.5, 0}); }},
      {"MelWeightMatrix", 17, "s", mel_weight_matrix},
  };
}

}  // namespace faltung::onnx
