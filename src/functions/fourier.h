// The discrete Fourier transform, as matrix products. So it has gradients, and runs on every
// device.
#pragma once

#include <faltung/expr.h>

namespace faltung {

struct Complex {
  /// `imaginary` is empty for real numbers.
  Expr real, imaginary{};

  /// Applies f to each part that there is.
  template <class F>
  Complex each(const F& f) const {
    return {f(real), imaginary ? f(imaginary) : Expr()};
  }
};

/// The first `bins` frequencies along the last axis, whose size must be known.
Complex fourier_transform(const Complex& x, std::int64_t bins);
Complex inverse_fourier_transform(const Complex& x);

}  // namespace faltung
