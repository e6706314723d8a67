// Seeded random graphs, compiled and compared with the reference. FALTUNG_GRAPHS=20000 runs more.
#include <cmath>
#include <cstdlib>

#include "graph/indexing.h"
#include "support/testing.h"

namespace faltung::test {
namespace {

/// Grows a pool of values, each made from earlier ones, so that many are used twice. Values stay
/// near 1. Only float64 graphs have jumps, where float32's rounding would pick another side.
class Generator {
 public:
  explicit Generator(int seed)
      : rng_(seed), dtype_(seed % 2 == 0 ? DType::float32 : DType::float64) {
    Extents shape(number(1, 5));
    for (Int& size : shape) size = number(1, shape.size() > 3 ? 6 : 11);
    pool_.push_back(new_input(shape));
    for (Int steps = number(3, 16); steps > 0; --steps) {
      const Expr y = grow(coin() ? pool_.back() : pick());
      if (product(sizes(y)) <= 6000 && y.ndim() <= 5) pool_.push_back(y);
    }
    outputs = {pool_.back(), pick()};
    if (dtype_ == DType::float64 && coin()) {
      for (const Expr& g : grad(sum(sin(pool_.back())), inputs)) outputs.push_back(g);
    }
  }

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

  /// Something that broadcasts against x: an earlier value if one has its shape.
  Expr partner(const Expr& x) {
    for (int tries = 0; tries < 4; ++tries) {
      if (const Expr y = pick(); y.shape() == x.shape()) return y;
    }
    Extents shape = sizes(x);
    for (Int& size : shape) size = coin() ? size : 1;
    shape.erase(shape.begin(), shape.begin() + number(0, x.ndim() / 2));
    return leaf(shape);
  }

  Expr grow(const Expr& x) {
    if (x.ndim() == 0) return x * leaf({number(1, 9)});
    const bool empty = product(sizes(x)) == 0;
    switch (number(0, empty ? 2 : 6)) {
      case 0: return elementwise(x);
      case 1:
      case 2: return view(x);
      case 3: return reduce(x);
      case 4: return x.ndim() < 4 && coin() ? product_with(x) : elementwise(x);
      default: return x.ndim() < 3 ? x[{NewAxis{}}] : layer(x);
    }
  }

  Expr elementwise(const Expr& x) {
    switch (number(0, dtype_ == DType::float64 ? 11 : 9)) {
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
      default: return (x * 2.7 + 0.123).astype(DType::int32).astype(dtype_) / 3 + x;
    }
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
    const Int n = number(1, 19);
    return matmul(x, coin() ? leaf({k, n}) : leaf({n, k}).transpose()) / std::sqrt(k) + leaf({n});
  }

  Expr layer(const Expr& x) {
    const Int channels = sizes(x)[1];
    const Int k = number(1, 3);
    const Int stride = coin() ? 1 : number(1, 3);
    if (number(0, 4) == 0) {
      const PoolOptions options{stride, Padding::same(), 1, false, coin()};
      return coin() ? max_pool(x, k, options) : avg_pool(x, k, options);
    }
    const Int groups = coin() ? 1 : std::gcd(channels, number(1, 6));
    const Int filters = coin() && channels < 50 ? channels : groups * number(1, 10);
    const bool transposed = number(0, 3) == 0;
    const ConvOptions options{stride, transposed || coin() ? Padding::same() : Padding::full(),
                              number(1, 2), groups, coin()};
    Extents w(x.ndim(), k);
    w[0] = transposed ? channels : filters;
    w[1] = (transposed ? filters : channels) / groups;
    const Expr weights =
        leaf(w) * std::sqrt(static_cast<double>(filters) / static_cast<double>(product(w)));
    const Expr bias = coin() ? leaf({filters}) : Expr();
    Expr y =
        transposed ? conv_transpose(x, weights, bias, 0, options) : conv(x, weights, bias, options);
    if (coin())
      y = batch_norm(y, leaf({filters}), leaf({filters}), leaf({filters}),
                     1 + square(leaf({filters})));
    if (coin()) y = y + partner(y);
    return coin() ? relu(y) : y;
  }

  Rng rng_;
  DType dtype_;
  Bindings named_;
  std::vector<Expr> pool_;
};

::testing::AssertionResult agrees(int seed, const std::string& device) {
  const Generator graph(seed);
  const Function f =
      function(graph.inputs, graph.outputs,
               {.device = device, .math = seed % 5 == 0 ? Math::strict : Math::standard});
  const std::vector<Tensor> actual = f(graph.arguments);
  const std::vector<Tensor> expected =
      function(graph.inputs, graph.outputs, {.device = "reference"})(graph.arguments);
  const Verification report = f.verify(graph.arguments);
  for (std::size_t k = 0; k < actual.size(); ++k) {
    if (actual[k].shape() != expected[k].shape())
      return ::testing::AssertionFailure() << "output " << k << " has another shape";
    const std::vector<double> got = to_doubles(actual[k]);
    const std::vector<double> wanted = to_doubles(expected[k]);
    const double tolerance = actual[k].dtype() == DType::float32 ? 1e-4 : 1e-11;
    for (std::size_t i = 0; i < got.size(); ++i) {
      if (std::abs(got[i] - wanted[i]) <= tolerance * (1 + std::abs(wanted[i]))) continue;
      return ::testing::AssertionFailure() << "element " << i << " of output " << k << " is "
                                           << got[i] << ", not " << wanted[i] << "\n"
                                           << to_string(report) << f.explain(graph.arguments);
    }
  }
  return ::testing::AssertionResult(report.ok) << to_string(report) << f.explain(graph.arguments);
}

/// The environment can ask for more graphs than the `usual` number.
void check_graphs(const std::string& device, int usual) {
  const char* asked = std::getenv("FALTUNG_GRAPHS");
  const int graphs = asked != nullptr ? std::stoi(asked) : usual;
  for (int seed = 0; seed < graphs; ++seed) {
    try {
      EXPECT_TRUE(agrees(seed, device)) << "seed " << seed;
    } catch (const Error& error) {
      ADD_FAILURE() << "seed " << seed << ": " << error.what();
    }
  }
}

TEST(RandomGraphs, OnTheCpu) { check_graphs("cpu", 400); }

// Each graph has kernels of its own to build.
TEST(RandomGraphs, OnAGpu) { check_graphs(gpu_under_test(), 12); }

}  // namespace
}  // namespace faltung::test
