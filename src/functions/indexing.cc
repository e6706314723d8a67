// Picking elements: basic indexing, splitting, padding, taking and putting.
#include "functions/indexing.h"

#include <faltung/array.h>
#include <faltung/elementwise.h>

#include "functions/promote.h"
#include "functions/uint64.h"
#include "ops/gather.h"
#include "ops/map.h"
#include "ops/movement.h"
#include "ops/ranking.h"

namespace faltung {
namespace {

/// A position, with a negative one counted from the end.
Size from_start(const Size& position, const Size& size) {
  // 1 for a negative position and 0 otherwise, also where the sign is known only at the call.
  const Size is_negative = minimum(maximum(-position, 0), 1);
  return position + is_negative * size;
}

Expr as_indices(const Expr& indices) {
  if (is_float(indices.dtype()) || indices.dtype() == DType::boolean) {
    fail("the indices are {}, but must be integers", indices);
  }
  return saturated_int64(indices);
}

/// Where in an axis of `size` each position of the padded axis reads.
Expr border_indices(PadMode mode, const Size& size, const Size& before, const Size& after) {
  if (size == 0) fail<ShapeError>("an empty axis has no values to repeat");
  const Expr position = arange(-before, size + after);
  if (mode == PadMode::edge) return clip(position, 0, size - 1);
  if (mode == PadMode::wrap) return remainder(position, size);
  return (size - 1) - abs(remainder(position, 2 * (size - 1)) - (size - 1));
}

}  // namespace

Selection resolve(const Range& range, const Size& size) {
  if (range.step == 0) fail<ShapeError>("a range's step is 0");
  // Exporters write "to the end" as a huge number, which must not overflow.
  constexpr Int kFar = Int{1} << 60;
  const bool up = range.step > 0;
  const Size low = up ? 0 : -1;
  const Size high = size + low;
  const auto bound = [&](const std::optional<Size>& given, const Size& otherwise) {
    if (!given) return otherwise;
    if (given->known() && given->value() > kFar) return high;
    if (given->known() && given->value() < -kFar) return low;
    if (provably_negative(*given)) return maximum(*given + size, low);
    return given->known() ? minimum(*given, high)
                          : minimum(maximum(from_start(*given, size), low), high);
  };
  const Size start = bound(range.start, up ? low : high);
  const Size stop = bound(range.stop, up ? high : low);
  const Int step = std::clamp(range.step, -kFar, kFar);
  const Size count = maximum(-floor_divide(start - stop, step), 0);
  return {start, count, count == 0 || count == 1 ? 1 : step};
}

Expr Expr::operator[](const std::vector<Index>& index) const {
  return in_context("index", [&] {
    const auto how_many = [&]<class T>(const T& /*kind*/) {
      return std::ranges::count_if(index,
                                   [](const Index& i) { return std::holds_alternative<T>(i); });
    };
    const Int named = how_many(Size{}) + how_many(Range{});
    if (named > ndim()) fail<ShapeError>("{} axes are indexed in {}", named, *this);
    if (how_many(Ellipsis{}) > 1) fail<ShapeError>("there is more than one ellipsis");

    Slice op{Shape(ndim(), 0), Extents(ndim(), 1), shape()};
    Shape result;
    int axis = 0;
    for (const Index& entry : index) {
      if (const auto* position = std::get_if<Size>(&entry)) {
        op.start[axis] = from_start(*position, shape(axis));
        if (op.start[axis].known() && shape(axis).known()) {
          if (provably_negative(op.start[axis]) || !provably_less(op.start[axis], shape(axis))) {
            fail<ShapeError>("{} is out of range for axis {} of {}", *position, axis, *this);
          }
        }
        op.shape[axis++] = 1;
      } else if (const auto* range = std::get_if<Range>(&entry)) {
        const Selection run = resolve(*range, shape(axis));
        op.start[axis] = run.first;
        op.step[axis] = run.step;
        op.shape[axis] = run.count;
        result.push_back(op.shape[axis++]);
      } else if (std::holds_alternative<NewAxis>(entry)) {
        result.emplace_back(1);
      } else {
        for (Int i = named; i < ndim(); ++i) result.push_back(shape(axis++));
      }
    }
    result.insert(result.end(), shape().begin() + axis, shape().end());
    return make(op, {*this}).reshape(result);
  });
}

Expr flip(const Expr& x, const AxisSet& axis) {
  return in_context("flip", [&] {
    Slice op{Shape(x.ndim(), 0), Extents(x.ndim(), 1), x.shape()};
    for (const int i : normalize_axes(axis.axes().value_or(axis_range(0, x.ndim())), x.ndim())) {
      op.start[i] = x.shape(i) - 1;
      op.step[i] = -1;
    }
    return make(op, {x});
  });
}

std::vector<Expr> split(const Expr& x, Int sections, int axis) {
  return in_context("split", [&] {
    const int along = normalize_axis(axis, x.ndim());
    if (sections < 1) fail<ShapeError>("cannot make {} sections", sections);
    const Size size = floor_divide(x.shape(along), sections);
    if (provably_differ(size * sections, x.shape(along))) {
      fail<ShapeError>("axis {} of {} does not divide into {} equal parts", along, x, sections);
    }
    Shape whole = x.shape();
    whole[along] = size * sections;
    const Expr checked = expect_shape(x, whole, "a value to split into equal parts");
    Exprs parts;
    for (Int i = 0; i < sections; ++i) parts.push_back(slice_axis(checked, along, size * i, size));
    return parts;
  });
}

std::vector<Expr> split(const Expr& x, const std::vector<Size>& indices, int axis) {
  return in_context("split", [&] {
    std::vector<Index> index(normalize_axis(axis, x.ndim()) + 1, Range{});
    Exprs parts;
    for (std::size_t i = 0; i <= indices.size(); ++i) {
      Range range;
      if (i > 0) range.start = indices[i - 1];
      if (i < indices.size()) range.stop = indices[i];
      index.back() = range;
      parts.push_back(x[index]);
    }
    return parts;
  });
}

Expr pad(const Expr& x, const std::vector<std::pair<Size, Size>>& pad_width,
         const PadOptions& options) {
  return in_context("pad", [&] {
    if (pad_width.size() != 1 && std::ssize(pad_width) != x.ndim()) {
      fail<ShapeError>("{} pairs of widths are given for {}", pad_width.size(), x);
    }
    Pad op{{}, Extents(x.ndim(), 1), {}};
    Expr y = x;
    for (int axis = 0; axis < x.ndim(); ++axis) {
      const auto& [before, after] = pad_width[pad_width.size() == 1 ? 0 : axis];
      if (provably_negative(before) || provably_negative(after)) {
        fail<ShapeError>("the widths ({}, {}) are negative; slice to crop", before, after);
      }
      op.start.push_back(before);
      op.shape.push_back(before + x.shape(axis) + after);
      if (options.mode != PadMode::constant && (before != 0 || after != 0)) {
        y = take(y, border_indices(options.mode, x.shape(axis), before, after), axis);
      }
    }
    if (options.mode != PadMode::constant) return y;
    return make(op, {x, to_expr(options.constant_values, x.dtype())});
  });
}

Expr take(const Expr& x, const Expr& indices, std::optional<int> axis) {
  return in_context("take", [&] {
    const Expr source = axis ? x : x.reshape({-1});
    const int along = normalize_axis(axis.value_or(0), source.ndim());
    Shape line(source.ndim(), 1);
    line[along] = element_count(indices.shape());
    Shape result = source.shape();
    result.insert(result.erase(result.begin() + along), indices.shape().begin(),
                  indices.shape().end());
    return take_along_axis(source, as_indices(indices).reshape(line), along).reshape(result);
  });
}

Expr take_along_axis(const Expr& x, const Expr& indices, int axis) {
  return in_context("take_along_axis", [&] {
    if (indices.ndim() != x.ndim()) {
      fail<ShapeError>("x is {} but the indices, {}, have another rank", x, indices);
    }
    Gather op{normalize_axis(axis, x.ndim()), {}};
    Shape shape = indices.shape();
    shape[op.axis] = x.shape(op.axis);
    for (int i = 0; i < x.ndim(); ++i) {
      if (i != op.axis && indices.shape(i) == 1) op.shared.push_back(i);
    }
    return make(op, {stretch(x, shape), as_indices(indices)});
  });
}

Expr put_along_axis(const Expr& x, const Expr& indices, const Operand& values, int axis,
                    const PutOptions& options) {
  return in_context("put_along_axis", [&] {
    const PutMode mode = options.mode;
    const int along = normalize_axis(axis, x.ndim());
    const Expr places = take_along_axis(x, indices, along);
    const DType dtype = result_type(std::array<Operand, 2>{x, values});
    const Expr updates = broadcast_to(to_expr(values, dtype), places.shape());
    Scatter op{*as<Gather>(places), x.shape(along), Scalar::maximum};
    const Expr& at = operand(places, 1);
    if (mode == PutMode::replace) {
      // Each place finds the number of its last value, and takes that. With none, it takes its own.
      Shape line(x.ndim(), 1);
      line[along] = at.shape(along);
      const Expr last = make(op, {broadcast_to(arange(line[along]).reshape(line), at.shape()), at});
      line[along] = x.shape(along);
      const Expr own = arange(at.shape(along), at.shape(along) + line[along]).reshape(line);
      return take_along_axis(concat({updates, operand(places)}, along),
                             where(less(last, 0), own, last), along);
    }
    if (mode == PutMode::add) op.op = Scalar::add;
    if (mode == PutMode::multiply) op.op = Scalar::multiply;
    if (mode == PutMode::minimum) op.op = Scalar::minimum;
    const DType wide = is_float(dtype) ? compute_type(dtype) : DType::int64;
    const bool compares = mode == PutMode::minimum || mode == PutMode::maximum;
    const auto widen = [&](const Expr& v) {
      return (compares && dtype == DType::uint64 ? ordered(v.astype(dtype)) : v).astype(wide);
    };
    const Expr y = make(Map{op.op}, {widen(operand(places)), make(op, {widen(updates), at})});
    return compares ? from_ordered(y, dtype) : y.astype(dtype);
  });
}

TopK top_k(const Expr& x, const Size& k, const TopKOptions& options) {
  return in_context("top_k", [&] {
    const ArgTopK op{normalize_axis(options.axis, x.ndim()), k, options.largest};
    const Expr indices = make(op, {ordered(x)});
    return TopK{take_along_axis(x, indices, op.axis), indices};
  });
}

}  // namespace faltung
