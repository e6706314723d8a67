// Cutting, repeating and reordering blocks.
#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/promote.h"
#include "onnx/operators.h"
#include "onnx/operators/inputs.h"
#include "ops/movement.h"

namespace faltung::onnx {
namespace {

Shape split_sizes(Call& in, const Size& total) {
  const Int count = static_cast<Int>(in.output_slots());
  const Int asked = in.integer("num_outputs", count);
  std::optional<Shape> sizes = in.moved_to_input("split", 13, 1);
  if (sizes && sizes->empty()) sizes.reset();
  if (const Int parts = sizes && asked == count ? std::ssize(*sizes) : asked; parts != count) {
    fail<ModelError>("there are {} parts for {} outputs", parts, count);
  }
  if (sizes) return *sizes;
  Shape parts(count, floor_divide(total + count - 1, count));
  if (in.opset() >= 18) parts.back() = total - parts[0] * (count - 1);
  return parts;
}

std::vector<Value> split_operator(Call& in) {
  const Value& x = in.value(0);
  const int axis = to_axis(in.integer("axis", 0), x.ndim());
  Shape shape = x.shape();
  const Shape sizes = split_sizes(in, shape[axis]);
  shape[axis] = std::accumulate(sizes.begin(), sizes.end(), Size(0));
  if (provably_differ(shape[axis], x.shape()[axis]) ||
      std::ranges::any_of(sizes, provably_negative)) {
    fail<ShapeError>("axis {} of {} cannot be cut into {}", axis, x.expr(), sizes);
  }
  const Expr whole = expect_shape(x.expr(), shape, "the input");
  std::vector<Value> parts;
  Size start = 0;
  for (const Size& size : sizes) {
    const Expr y = slice_axis(whole, axis, start, size);
    if (x.host() != nullptr && start.known() && size.known()) {
      parts.emplace_back(HostArray::generate(y.dtype(), extents(y), [&](Extents index) {
        index[axis] += start.value();
        return x.host()->at(index);
      }));
    } else {
      parts.emplace_back(y);
    }
    start = start + size;
  }
  return parts;
}

Value tile_operator(Call& in) {
  const Value& x = in.value(0);
  const Shape repeats = in.sizes(1);
  if (std::ssize(repeats) != x.ndim() || std::ranges::any_of(repeats, provably_negative)) {
    fail<ShapeError>("the repeats {} do not suit {}", repeats, x.expr());
  }
  Expr y = tile(x.expr(), repeats);
  if (x.host() == nullptr || !HostArray::suits(y.dtype(), y.shape())) return y;
  return HostArray::generate(y.dtype(), extents(y), [&](Extents index) {
    for (std::size_t i = 0; i < index.size(); ++i) index[i] %= x.host()->shape[i];
    return x.host()->at(index);
  });
}

/// An image, seen as (N, channels, rows, block, columns, block) in space. In depth, the two block
/// axes join the channels: before them in the mode DCR, and after them in CRD.
Expr move_blocks(Call& in, bool to_depth) {
  const Expr x = in[0];
  if (x.ndim() != 4) fail<ShapeError>("x is {}, but must be (N, C, H, W)", x);
  const Size block = positive(in, "blocksize");
  const bool has_mode = in.opset() >= (to_depth ? 28 : 11);
  const bool blocks_first = !has_mode || in.choice("mode", {"DCR", "CRD"}) == "DCR";
  const Axes order = blocks_first ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4};
  const auto divided = [&](int axis, const Size& by) {
    const Size quotient = floor_divide(x.shape(axis), by);
    if (provably_differ(quotient * by, x.shape(axis))) {
      fail<ShapeError>("axis {} of {} is no multiple of {}", axis, x, by);
    }
    return quotient;
  };
  const Size& n = x.shape(0);
  const Size c = divided(1, to_depth ? 1 : block * block);
  const Size h = divided(2, to_depth ? block : 1);
  const Size w = divided(3, to_depth ? block : 1);
  const Shape space{n, c, h, block, w, block};
  if (to_depth) return x.reshape(space).transpose(order).reshape({n, c * block * block, h, w});
  return x.reshape(permuted(space, order))
      .transpose(inverse(order))
      .reshape({n, c, h * block, w * block});
}

Expr triangle(Call& in) {
  const Expr x = in[0];
  if (x.ndim() < 2) fail<ShapeError>("x is {}, but must have at least two axes", x);
  const Expr diagonal = arange(x.shape(-1)) - expand_dims(arange(x.shape(-2)), {1});
  const Expr k = in.has(1) ? one_element(in, 1) : full({}, 0);
  const Expr kept = in.flag("upper", true) ? greater_equal(diagonal, k) : less_equal(diagonal, k);
  return where(kept, x, zeros({}, x.dtype()));
}

Expr eye_like(Call& in) {
  const Expr x = with_axes(in, 0, 2);
  const Expr diagonal = counting(x.shape(1), 1, 2) - counting(x.shape(0), 0, 2);
  return equal(diagonal, in.integer("k", 0))
      .astype(element_type(in.integer("dtype", element_number(x.dtype()))));
}

Expr reverse_sequence(Call& in) {
  const Expr x = in[0];
  const int batch = in.flag("batch_axis", true) ? 1 : 0;
  const int time = in.flag("time_axis") ? 1 : 0;
  if (x.ndim() < 2 || batch == time)
    fail<ShapeError>("{} must have a batch axis and another for time", x);
  const Size& steps = x.shape(time);
  const Expr given = expect_shape(integers(in, 1), {x.shape(batch)}, "sequence_lens");
  const Expr lengths = take(take(arange(steps + 1), from_zero(given, steps + 1)),
                            counting(x.shape(batch), batch, x.ndim()));
  const Expr t = counting(steps, time, x.ndim());
  return take_along_axis(x, where(less(t, lengths), lengths - 1 - t, t), time);
}

}  // namespace

Operators rearranging_operators() {
  return {
      {"Split", 2, "os", split_operator},
      {"Tile", 6, "os", tile_operator},
      {"SpaceToDepth", 1, "o", [](Call& in) { return move_blocks(in, true); }},
      {"DepthToSpace", 1, "o", [](Call& in) { return move_blocks(in, false); }},
      {"Trilu", 14, "-s", triangle},
      {"com.microsoft.Trilu", 1, "-s", triangle},
      {"EyeLike", 9, "-", eye_like},
      {"ReverseSequence", 10, "os", reverse_sequence},
  };
}

}  // namespace faltung::onnx
