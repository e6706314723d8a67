#include "functions/windows.h"

#include <faltung/array.h>
#include <faltung/elementwise.h>

namespace faltung {

Expr windows(const Expr& x, const Shape& kernel, const Window& window, const Operand& fill) {
  const int rank = window.rank();
  const Shape output = window.output(spatial_shape(x, "x"), kernel);
  std::vector<std::pair<Size, Size>> border(2, {0, 0});
  for (int i = 0; i < rank; ++i) {
    border.emplace_back(maximum(window.before[i], 0), maximum(window.after[i], 0));
  }
  Expr y = pad(x, border, {.constant_values = fill});
  // Each spatial axis becomes an (output, tap) pair.
  Axes order = {0, 1};
  for (int i = 0; i < rank; ++i) {
    const Size cropped = border[2 + i].first - window.before[i];
    const Expr starts = expand_dims(arange(output[i]) * window.stride[i] + cropped, {1});
    y = take(y, starts + arange(kernel[i]) * window.dilation[i], 2 + 2 * i);
    order.push_back(2 + 2 * i);
  }
  for (int i = 0; i < rank; ++i) order.push_back(3 + 2 * i);
  Shape shape = Activation{x.shape(0), x.shape(1), output}.shape(Channels::first);
  shape.push_back(element_count(kernel));
  return y.transpose(order).reshape(shape);
}

}  // namespace faltung
