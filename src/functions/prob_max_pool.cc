#include "functions/prob_max_pool.h"

#include <faltung/array.h>
#include <faltung/elementwise.h>
#include <faltung/random.h>

#include "functions/promote.h"
#include "ops/movement.h"

namespace faltung {
namespace {

/// Values for each block and for each unit, shaped so that they broadcast against each other.
struct Blocks {
  Shape pooled, units;
  ReduceOptions over_units{.axis = {2, 4}, .keepdims = true};

  Blocks(const BlockSoftmax& op, const Shape& z)
      : pooled{z[0], floor_divide(z[1], op.height), 1, floor_divide(z[2], op.width), 1, z[3]},
        units{z[0], pooled[1], op.height, pooled[3], op.width, z[3]} {}

  /// p and h, from a flat result or its gradient.
  std::pair<Expr, Expr> unpack(const Expr& flat) const {
    return {make(Part{0, pooled}, {flat}), make(Part{element_count(pooled), units}, {flat})};
  }
};

/// A one-hot draw for each block: the first unit at which the running sum of h passes u.
Expr draw(const Expr& h, const Expr& u) {
  const Expr moved = h.transpose({0, 1, 3, 5, 2, 4});
  const Size size = h.shape(2) * h.shape(4);
  const Size blocks = element_count(u.shape());
  const Expr passed =
      less(u.reshape({blocks, 1}), cumsum(moved.reshape({blocks, size}), 1)).astype(h.dtype());
  const Expr passed_before = slice_axis(pad_axis(passed, 1, 1, size + 1), 1, 0, size);
  return (passed - passed_before).reshape(moved.shape()).transpose({0, 1, 4, 2, 5, 3});
}

/// Pools the two axes of z from `axis` on.
ProbMaxPool pool_axes(const Expr& z, int axis, const Extents& window, const Expr& top_down,
                      const std::optional<Random>& rng) {
  Shape pooled = z.shape();
  Shape whole = z.shape();
  const auto pooled_axes = static_cast<int>(window.size());
  for (int i = 0; i < pooled_axes; ++i) {
    if (window[i] < 1) fail<ShapeError>("the window {} is empty", window);
    pooled[axis + i] = floor_divide(z.shape(axis + i), window[i]);
    whole[axis + i] = pooled[axis + i] * window[i];
    if (provably_differ(whole[axis + i], z.shape(axis + i))) {
      fail<ShapeError>("the window {} does not divide axis {} of {}", window[i], axis + i, z);
    }
  }
  const DType dtype = real_type(result_type(Exprs{z, top_down}));
  const auto canonical = [&](const Expr& x) {
    const Shape& s = x.shape();
    const auto end = s.begin() + axis + pooled_axes;
    return x.astype(compute_type(dtype))
        .reshape({element_count({s.begin(), s.begin() + axis}), pooled_axes == 2 ? s[axis] : 1,
                  end[-1], element_count({end, s.end()})});
  };
  Exprs in = {canonical(expect_shape(z, whole, "z, which the window must divide,"))};
  if (top_down) in.push_back(canonical(expect_shape(top_down, pooled, "top_down")));
  if (rng) in.push_back(canonical(rng->uniform(pooled)));
  const Expr flat = make(BlockSoftmax{pooled_axes == 2 ? window[0] : 1, window.back(),
                                      static_cast<bool>(top_down), rng.has_value()},
                         in);

  Size next = 0;
  const auto part = [&](const Shape& shape) {
    return make(Part{std::exchange(next, next + element_count(shape)), shape}, {flat})
        .astype(dtype);
  };
  return {part(pooled), part(z.shape()), rng ? part(pooled) : Expr(),
          rng ? part(z.shape()) : Expr()};
}

}  // namespace

Type BlockSoftmax::infer(Operands in) const {
  const Size both =
      element_count(in[0].shape()) + element_count(Blocks(*this, in[0].shape()).pooled);
  return {in[0].dtype(), {samples ? 2 * both : both}};
}

Exprs BlockSoftmax::gradient(const Expr& y, const Expr& g) const {
  const Blocks blocks(*this, operand(y).shape());
  const auto [p, h] = blocks.unpack(y);
  const auto [gp, gh] = blocks.unpack(g);
  const Expr mean = gp * p + sum(gh * h, blocks.over_units);
  Exprs result = {(h * (gh + gp - mean)).reshape(operand(y).shape())};
  if (has_top_down) result.push_back(((1 - p) * mean).reshape(operand(y, 1).shape()));
  result.resize(y.node().inputs.size());
  return result;
}

Expr BlockSoftmax::expand(Operands in) const {
  const Blocks blocks(*this, in[0].shape());
  const Expr z = in[0].reshape(blocks.units);
  const Expr off = has_top_down ? -in[1].reshape(blocks.pooled) : zeros({}, z.dtype());
  const Expr top = maximum(max(z, blocks.over_units), off);
  const Expr weights = exp(z - top);
  const Expr h = weights / (exp(off - top) + sum(weights, blocks.over_units));
  Exprs parts = {sum(h, blocks.over_units), h};
  if (samples) {
    const Expr sample = draw(h, in.back());
    parts.insert(parts.end(), {max(sample, blocks.over_units), sample});
  }
  for (Expr& part : parts) part = part.reshape({element_count(part.shape())});
  return concat(parts);
}

ProbMaxPool prob_max_pool(const Expr& z, const PerAxis& window, const Expr& top_down,
                          const ProbMaxPoolOptions& options) {
  return in_context("prob_max_pool", [&] {
    constexpr std::array<std::string_view, 3> kLayouts = {"bc01", "b01c", "c01b"};
    const int rows = parse_enum<int>("layout", options.layout, kLayouts) == 0 ? 2 : 1;
    if (z.ndim() != 4) fail<ShapeError>("z is {}, but must have the 4 axes {}", z, options.layout);
    return pool_axes(z, rows, window.expand(2, "window"), top_down, options.rng);
  });
}

ProbMaxPool prob_max_pool_channels(const Expr& z, Int size, const Expr& top_down,
                                   const ProbMaxPoolChannelsOptions& options) {
  return in_context("prob_max_pool_channels", [&] {
    if (z.ndim() != 2) fail<ShapeError>("z is {}, but must be (batch, features)", z);
    return pool_axes(z, 1, {size}, top_down, options.rng);
  });
}

}  // namespace faltung
