#include "ops/window.h"

namespace faltung {
namespace {

Extents positive(const PerAxis& values, std::size_t rank, std::string_view what) {
  Extents each = values.expand(rank, what);
  if (std::ranges::any_of(each, [](Int value) { return value < 1 || value > Int{1} << 31; })) {
    fail<ShapeError>("{} is {}, but must be from 1 to 2^31", what, each);
  }
  return each;
}

std::pair<Size, Size> sides(const Padding& padding, int axis, const Size& input, const Size& span,
                            Int stride) {
  switch (padding.mode()) {
    case Padding::Mode::uniform: return padding.sides()[0];
    case Padding::Mode::pairs: return padding.sides()[axis];
    case Padding::Mode::half: return {floor_divide(span, 2), floor_divide(span, 2)};
    case Padding::Mode::full: return {span - 1, span - 1};
    case Padding::Mode::causal: return {span - 1, 0};
    case Padding::Mode::same: break;
  }
  const Size total = maximum(floor_divide(input - 1, stride) * stride + span - input, 0);
  return {floor_divide(total, 2), total - floor_divide(total, 2)};
}

}  // namespace

Extents PerAxis::expand(std::size_t rank, std::string_view what) const {
  if (!shared_ && values_.size() != rank) {
    fail<ShapeError>("{} has {} entries for {} spatial axes", what, values_.size(), rank);
  }
  return shared_ ? Extents(rank, values_[0]) : values_;
}

Padding::Padding(std::initializer_list<Int> each) : mode_(Mode::pairs) {
  for (const Int both : each) pairs_.emplace_back(both, both);
}

Padding parse_padding(std::string_view name) {
  const std::array paddings = {Padding::valid(), Padding::half(), Padding::full(), Padding::same(),
                               Padding::causal()};
  return paddings[parse_enum<std::size_t>("padding", name,
                                          {"valid", "half", "full", "same", "causal"})];
}

Window Window::from(const Shape& input, const Shape& kernel, const PerAxis& stride,
                    const Padding& padding, const PerAxis& dilation) {
  const std::size_t rank = input.size();
  if (kernel.size() != rank) {
    fail<ShapeError>("the input has {} spatial axes but the kernel has {}", rank, kernel.size());
  }
  if (padding.mode() == Padding::Mode::pairs && padding.sides().size() != rank) {
    fail<ShapeError>("padding has {} entries for {} spatial axes", padding.sides().size(), rank);
  }
  for (const auto& [before, after] : padding.sides()) {
    if (provably_negative(before) || provably_negative(after)) {
      fail<ShapeError>("padding ({}, {}) is negative", before, after);
    }
  }
  Window window{positive(stride, rank, "stride"), positive(dilation, rank, "dilation"), {}, {}};
  for (int axis = 0; axis < window.rank(); ++axis) {
    const auto [before, after] =
        sides(padding, axis, input[axis], window.span(axis, kernel[axis]), window.stride[axis]);
    window.before.push_back(before);
    window.after.push_back(after);
  }
  return window;
}

Shape Window::output(const Shape& input, const Shape& kernel) const {
  Shape result;
  for (int axis = 0; axis < rank(); ++axis) {
    if (provably_negative(kernel[axis] - 1)) {
      fail<ShapeError>("the kernel has size {} on spatial axis {}", kernel[axis], axis);
    }
    const Size padded = input[axis] + before[axis] + after[axis];
    const Size slack = padded - span(axis, kernel[axis]);
    if (provably_negative(slack)) {
      fail<ShapeError>("the kernel spans {} on spatial axis {}, more than the padded input's {}",
                       span(axis, kernel[axis]), axis, padded);
    }
    result.push_back(floor_divide(slack, stride[axis]) + 1);
  }
  return result;
}

std::string to_string(const Window& window) {
  std::vector<std::string> pairs(window.rank());
  for (int axis = 0; axis < window.rank(); ++axis) {
    pairs[axis] = text("({},{})", window.before[axis], window.after[axis]);
  }
  const bool dilated = std::ranges::any_of(window.dilation, [](Int d) { return d != 1; });
  return text("stride={}, padding=[{}]{}", window.stride, join(pairs),
              dilated ? text(", dilation={}", window.dilation) : "");
}

Activation Activation::of(const Shape& shape, Channels layout) {
  if (layout == Channels::first) return {shape[0], shape[1], {shape.begin() + 2, shape.end()}};
  return {shape[0], shape.back(), {shape.begin() + 1, shape.end() - 1}};
}

Shape Activation::shape(Channels layout) const {
  Shape result = spatial;
  result.insert(layout == Channels::first ? result.begin() : result.end(), channels);
  result.insert(result.begin(), batch);
  return result;
}

std::string to_string(const Layouts& layouts) {
  return text("{}{}", layouts.x == Channels::last ? ", x channels-last" : "",
              layouts.y == Channels::last ? ", y channels-last" : "");
}

Shape spatial_shape(const Expr& x, std::string_view name) {
  if (x.ndim() < 3 || x.ndim() > 5) {
    fail<ShapeError>("{} is {}, but needs two leading axes and 1, 2 or 3 spatial ones", name, x);
  }
  return {x.shape().begin() + 2, x.shape().end()};
}

}  // namespace faltung
