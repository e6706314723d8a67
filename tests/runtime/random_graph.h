// A seeded random graph, with arguments for it.
#pragma once

#include <cmath>

#include "functions/loop.h"
#include "functions/quantize.h"
#include "support/testing.h"

namespace faltung::test {

/// Grows a pool of values, each made from earlier ones, so that many are used twice. Values stay
/// near 1.
class RandomGraph {
 public:
  enum class Kind : std::uint8_t { float32, float64, gradients, int8, bfloat16, narrow, count };

  explicit RandomGraph(int seed)
      : kind(static_cast<Kind>(seed % static_cast<int>(Kind::count))),
        rng_(seed),
        dtype_(kind == Kind::float64 ? DType::float64 : DType::float32) {
    Extents shape(number(1, 5));
    for (Int& size : shape) size = number(1, shape.size() > 3 ? 6 : 11);
    // The kernels for bytes and for bfloat16 take only layers with many channels.
    is_wide_ = kind == Kind::bfloat16 || number(0, 7) == 0;
    if (is_wide_) shape = {number(1, 2), number(16, 70), number(1, 9), number(1, 9)};
    pool_.push_back(rounded(new_input(shape)));
    for (Int steps = number(3, is_wide_ ? 8 : 16); steps > 0; --steps) {
      const Expr y = grow(coin() ? pool_.back() : pick());
      if (product(sizes(y)) <= (is_wide_ ? 12000 : 6000) && y.ndim() <= 5)
        pool_.push_back(rounded(y));
    }
    outputs = {pool_.back(), pick()};
    if (kind == Kind::gradients || (kind != Kind::float32 && kind != Kind::int8 && coin())) {
      for (const Expr& g : grad(sum(sin(pool_.back())), inputs)) outputs.push_back(g);
    }
  }

  /// Whether rounding may send this output to the other side of a jump, such as a step of an 8-bit
  /// scale or a ReLU's gradient. It can then be compared only step by step.
  bool may_jump(std::size_t output) const {
    return kind == Kind::int8 || kind == Kind::narrow || (output >= 2 && kind != Kind::float64);
  }

  Kind kind;
  std::vector<Expr> inputs, outputs;
  std::vector<Tensor> arguments;

 private:
  Int number(Int low, Int high) { return random_int(rng_, low, high); }
  bool coin() { return number(0, 1) == 1; }
  int axis_of(const Expr& x) { return static_cast<int>(number(0, x.ndim() - 1)); }
  Expr pick() { return pool_[number(0, std::ssize(pool_) - 1)]; }
  Extents sizes(const Expr& x) const {
    Extents result;
    for (const Size& size : x.shape()) result.push_back(size.substitute(named_).value());
    return result;
  }

  /// Some of its sizes are unknown until the call.
  Expr new_input(const Extents& extents) {
    Shape shape = to_shape(extents);
    for (Size& size : shape) {
      if (size == 1 || number(0, 3) > 0) continue;
      const std::string name = std::to_string(named_.size()) + "n";
      named_[name] = size.value();
      size = name;
    }
    arguments.push_back(random_tensor(rng_, extents, dtype_));
    return inputs.emplace_back(input("", shape, dtype_));
  }

  Expr leaf(const Extents& shape) {
    if (coin()) return new_input(shape);
    const Tensor values = random_tensor(rng_, shape, dtype_);
    return coin() ? constant(values) : parameter(values);
  }

  Quantization random_steps() {
    return {static_cast<float>(number(20, 90)) / 2550, coin() ? 128 : number(0, 255)};
  }

  /// Most values of these two kinds pass through a narrower type.
  Expr rounded(const Expr& x) {
    if (kind == Kind::narrow && coin()) {
      const Expr half = x.astype(coin() ? DType::float16 : DType::bfloat16);
      return (coin() ? half : tanh(half) * half - 1).astype(dtype_);
    }
    if (kind != Kind::int8 || number(0, 4) == 0) return x;
    const Quantization steps = random_steps();
    if (coin()) return steps.dequantize(steps.quantize(x));
    const Expr scale = full({}, steps.scale), zero = full({}, steps.zero - 128, DType::int8);
    return make(Dequantize{}, {make(Quantize{}, {x, scale, zero}), scale, zero});
  }

  /// Weights that keep a sum of this many terms near 1. `axis` is that of the output channels.
  Expr weights(const Extents& shape, int axis, Int terms) {
    const double scale = 1 / std::sqrt(terms);
    if (kind != Kind::int8) return leaf(shape) * scale;
    Extents line(shape.size(), 1);
    line[axis] = shape[axis];
    std::vector<float> scales(shape[axis]);
    for (float& each : scales) each = static_cast<float>(scale / number(40, 80));
    return make(Dequantize{}, {constant(random_tensor(rng_, shape, DType::int8)),
                               coin() ? constant(floats(scales, line)) : full({}, scales[0]),
                               full({}, coin() ? 0 : number(-9, 9), DType::int8)});
  }

  /// Something that broadcasts against x: an earlier value if one has its shape.
  Expr partner(const Expr& x) {
    for (int tries = 0; tries < 4; ++tries) {
      if (const Expr y = pick(); y.shape() == x.shape()) return y;
    }
    Extents shape = sizes(x);
    for (Int& size : shape) size = coin() ? size : 1;
    shape.erase(shape.begin(), shape.begin() + number(0, x.ndim() / 2));
    return rounded(leaf(shape));
  }

  Expr grow(const Expr& x) {
    if (x.ndim() == 0) return x * leaf({number(1, 9)});
    const bool empty = product(sizes(x)) == 0;
    switch (number(0, empty ? 2 : 8)) {
      case 0: return elementwise(x);
      case 1:
      case 2: return view(x);
      case 3: return reduce(x);
      case 4: return x.ndim() < 4 && coin() ? product_with(x) : elementwise(x);
      case 5: return x.ndim() < 2 ? x[{NewAxis{}}] : sequence_layer(x);
      case 6: return x.ndim() < 3 ? x[{NewAxis{}}] : norm_or_resize(x);
      default: return x.ndim() < 3 ? x[{NewAxis{}}] : layer(x);
    }
  }

  Expr elementwise(const Expr& x) {
    switch (number(0, dtype_ == DType::float64 ? 13 : 9)) {
      case 0: return x + partner(x);
      case 1: return partner(x) - x;
      case 2: return tanh(x) * partner(x);
      case 3: return x / (1 + square(partner(x)));
      case 4: return relu(x);
      case 5: return clip(-x, -1.1, 0.6);
      case 6: return log(sigmoid(x)) + 0;
      case 7: return gelu(x * 1);
      case 8: return log(1 + power(x, 2));
      case 9: return maximum(x, partner(x));
      case 10: return where(less(x, 0.31), partner(x), x);
      default:
        return sin(through_integers((x * 27 + 0.123).astype(DType::int32)).astype(dtype_)) + x;
    }
  }

  /// Arithmetic that wraps in a random integer type. The result is below 1000.
  Expr through_integers(const Expr& whole) {
    constexpr std::array kTypes = {DType::int8,  DType::uint8,  DType::int16, DType::uint16,
                                   DType::int32, DType::uint32, DType::int64, DType::uint64};
    Expr y = whole.astype(kTypes[number(0, kTypes.size() - 1)]);
    for (Int steps = number(1, 3); steps > 0; --steps) {
      switch (number(0, product(sizes(y)) == 0 ? 3 : 4)) {
        case 0: y = y * y * number(1, 127); break;
        case 1: y = floor_divide(y, flip(y)); break;
        case 2: y = maximum(y, number(0, 50)) - flip(y); break;
        case 3: y = where(less(y, flip(y)), y, y + 100); break;
        default: y = y + max(y, {axis_of(y), true});
      }
    }
    return remainder(y, number(2, 127));
  }

  Index random_index(Int size) {
    if (size > 0 && coin()) return number(-size, size - 1);
    if (coin()) return Range{number(0, size / 2), number(size / 2 + 1, size + 1)};
    return Range{number(-size, size), {}, coin() ? number(1, 3) : number(-3, -1)};
  }

  Expr view(const Expr& x) {
    const int axis = axis_of(x);
    const Int size = sizes(x)[axis];
    Shape shape = x.shape();
    switch (number(0, 8)) {
      case 0: {
        Axes order = axis_range(0, x.ndim());
        std::shuffle(order.begin(), order.end(), rng_);
        return x.transpose(order);
      }
      case 1:
      case 2: {
        std::vector<Index> index(axis + 1, Range{});
        index.back() = random_index(size);
        return x[index];
      }
      case 3:
        if (axis + 1 == x.ndim()) return expand_dims(x, {axis_of(x)});
        shape[axis + 1] = shape[axis + 1] * shape[axis];
        shape.erase(shape.begin() + axis);
        return x.reshape(shape);
      case 4: return concat({x, x + partner(x), flip(x)}, axis);
      case 5: {
        std::vector<std::pair<Size, Size>> widths(x.ndim(), {0, 0});
        widths[axis] = {number(0, 2), number(0, 2)};
        return pad(x, widths, {static_cast<PadMode>(size > 0 ? number(0, 3) : 0), number(0, 1)});
      }
      case 6:
        return size == 0
                   ? x
                   : take(x, constant(Tensor::from<Int>({-1, 0, number(0, size - 1)}, {3})), axis);
      case 7:
        shape.insert(shape.begin() + axis, number(2, 3));
        return broadcast_to(expand_dims(x, {axis}), shape);
      default: std::shuffle(shape.begin(), shape.end(), rng_); return x.reshape(shape);
    }
  }

  Expr reduce(const Expr& x) {
    const int axis = axis_of(x);
    const ReduceOptions options{axis > 0 && coin() ? Axes{0, axis} : Axes{axis}, coin()};
    switch (number(0, 5)) {
      case 0: return mean(x, options);
      case 1: return coin() ? max(x, options) : min(x, options);
      case 2: return coin() ? softmax(x, axis) : log(softmax(tanh(x), axis));
      case 3: return x - mean(x, {options.axis, true});
      case 4: return cumsum(x, axis) / x.shape(axis);
      default: return prod(tanh(x), options);
    }
  }

  Expr product_with(const Expr& x) {
    const Int k = sizes(x).back();
    const Int n = number(1, is_wide_ ? 70 : 19);
    return matmul(x, coin() ? weights({k, n}, 1, k) : weights({n, k}, 0, k).transpose()) +
           leaf({n});
  }

  Expr sequence_layer(const Expr& x) {
    const Int depth = sizes(x).back();
    if (number(0, 2) == 0) {
      const auto step = std::make_shared<const Loop::Body>([](Operands in) {
        const Expr next = tanh(in[1] + matmul(in[0], in[2]));
        return Exprs{next, next * sigmoid(in[0])};
      });
      const Expr items = x.reshape({x.shape(0), product(sizes(x)) / sizes(x)[0] / depth, depth});
      const Expr first = zeros({items.shape(1), depth}, dtype_);
      const Expr mixing = weights({depth, depth}, 1, 4 * depth);
      return Loop{step, 1, 1, coin()}({first, items, mixing})[number(0, 1)];
    }
    const Expr keys = coin() ? x : leaf({number(1, is_wide_ ? 110 : 20), depth});
    const Int count = sizes(keys)[keys.ndim() - 2];
    const Expr values = coin() ? tanh(keys) : leaf({count, number(1, 20)});
    if (number(0, 3) == 0) return matmul(softmax(matmul(x, swapaxes(keys, -1, -2)) * 0.25), values);
    AttentionOptions options{.causal = coin()};
    const Tensor bias = random_tensor(rng_, {coin() ? 1 : sizes(x)[x.ndim() - 2], count}, dtype_);
    if (coin()) options.mask = coin() ? constant(bias) : greater(constant(bias), -0.5);
    return attention(x, keys, values, options);
  }

  Expr norm_or_resize(const Expr& x) {
    // A smaller one would magnify the rounding of values that are nearly equal.
    constexpr double kEpsilon = 0.1;
    const Int channels = sizes(x)[1], last = sizes(x).back();
    switch (number(0, 3)) {
      case 0: return layer_norm(x, leaf({last}), leaf({last}), {.epsilon = kEpsilon});
      case 1:
        return group_norm(x, std::gcd(channels, number(1, 8)), leaf({channels}), {}, {kEpsilon});
      case 2: return silu(batch_norm(x, leaf({channels}), leaf({channels}), {}, {}, {kEpsilon}));
      default:
        return resize(x, {.scale = {coin() ? 2 : 1.5},
                          .mode = static_cast<Interpolation>(number(0, 2)),
                          .coordinates = static_cast<Coordinates>(number(0, 2))});
    }
  }

  Expr layer(const Expr& x) {
    const Int channels = sizes(x)[1];
    const Int k = number(1, 3);
    const Int stride = coin() ? 1 : number(1, 3);
    if (number(0, 4) == 0) {
      const PoolOptions options{stride, Padding::same(), 1, false, coin()};
      return coin() ? max_pool(x, k, options) : avg_pool(x, k, options);
    }
    const Int some = number(0, 2) == 0 && channels <= 70 ? channels : number(1, 6);
    const Int groups = coin() ? 1 : std::gcd(channels, some);
    const Int filters =
        coin() && channels <= 70 ? channels : groups * number(1, is_wide_ ? 70 / groups : 10);
    const bool transposed = number(0, 3) == 0;
    const ConvOptions options{stride, transposed || coin() ? Padding::same() : Padding::full(),
                              number(1, 2), groups, coin()};
    Extents w(x.ndim(), k);
    w[0] = transposed ? channels : filters;
    w[1] = (transposed ? filters : channels) / groups;
    const Expr filter = weights(w, transposed ? 1 : 0, product(w) / filters);
    const Expr bias = coin() ? leaf({filters}) : Expr();
    Expr y =
        transposed ? conv_transpose(x, filter, bias, 0, options) : conv(x, filter, bias, options);
    if (coin())
      y = batch_norm(y, leaf({filters}), leaf({filters}), leaf({filters}),
                     1 + square(leaf({filters})));
    if (coin()) y = y + partner(y);
    return coin() ? relu(y) : y;
  }

  Rng rng_;
  DType dtype_;
  bool is_wide_ = false;
  Bindings named_;
  std::vector<Expr> pool_;
};

}  // namespace faltung::test
