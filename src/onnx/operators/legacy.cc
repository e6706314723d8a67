// The experimental operators of old files, which opset 10 removed.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/promote.h"
#include "onnx/operators.h"
#include "onnx/operators/inputs.h"

namespace faltung::onnx {
namespace {

Expr image_scaler(Call& in) {
  const Expr x = floats(in, 0);
  require_channels(x);
  Expr y = x * in.real("scale", 1);
  const auto bias = in.find<std::vector<float>>("bias").value_or(std::vector<float>());
  if (bias.empty()) return y;
  return y + per_channel(vector_of(bias).astype(x.dtype()), x, "bias");
}

Expr crop_image(Call& in) {
  const Expr x = with_axes(in, 0, 4);
  // Left, top, right and bottom. With `scale`, which is the result's size, only the first two
  // count.
  const Extents border = list(in, "border", 4, 0);
  Shape size{x.shape(2) - border[1] - border[3], x.shape(3) - border[0] - border[2]};
  if (!in.find<Extents>("scale").value_or(Extents()).empty())
    size = to_shape(list(in, "scale", 2, 0));
  const Expr y =
      x[{Ellipsis{}, Range{border[1], size[0] + border[1]}, Range{border[0], size[1] + border[0]}}];
  return expect_shape(y, {x.shape(0), x.shape(1), size[0], size[1]}, "what the border leaves");
}

Shape filled_shape(Call& in) {
  Shape shape = to_shape(in.find<Extents>("shape").value_or(Extents()));
  const bool is_shape = in.flag("input_as_shape");
  if (in.has(0)) shape = is_shape ? in.sizes(0) : in.value(0).shape();
  for (const Int size : in.find<Extents>("extra_shape").value_or(Extents()))
    shape.emplace_back(size);
  return shape;
}

Expr constant_fill(Call& in) {
  return full(filled_shape(in), in.real("value", 0)).astype(element_type(in.integer("dtype", 1)));
}

Expr given_tensor_fill(Call& in) {
  const auto values = in.get<std::vector<float>>("values");
  return vector_of(values).reshape(filled_shape(in));
}

Expr dynamic_slice(Call& in) {
  return in.delegate("Slice", 10, {in[0], in[1], in[2], in.optional(3)});
}

}  // namespace

Operators legacy_operators() {
  return {
      {"ConstantFill", 1, "s", constant_fill},
      {"Crop", 1, "o", crop_image},
      {"DynamicSlice", 1, "os", dynamic_slice},
      {"GivenTensorFill", 1, "s", given_tensor_fill},
      {"ImageScaler", 1, "-", image_scaler},
      {"Scale", 1, "o", [](Call& in) { return floats(in, 0) * in.real("scale", 1); }},
  };
}

}  // namespace faltung::onnx
