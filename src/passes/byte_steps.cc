// Rules that keep a quantised value in 8 bits between two layers. Dequantize nodes move toward the
// outputs and Quantize nodes toward the inputs, until they meet around one operation.
#include "functions/pool.h"
#include "functions/resize.h"
#include "ops/gather.h"
#include "ops/leaves.h"
#include "ops/movement.h"
#include "passes/byte_ops.h"
#include "passes/rules.h"

namespace faltung::rules {
namespace {

/// Whether every window of the pool holds some data, and not only padding.
bool always_sees_data(const Pool& op) {
  for (int i = 0; i < op.window.rank(); ++i) {
    const Size padding = maximum(op.window.before[i], op.window.after[i]);
    if (!provably_less(padding, op.window.dilation[i] == 1 ? op.kernel[i] : 1)) return false;
  }
  return true;
}

/// How many of its first operands x only picks elements from. A rising function of each element may
/// then come before x or after it.
std::size_t picked_operands(const Expr& x) {
  if (as<Concat>(x)) return x.node().inputs.size();
  if (const auto* pool = as<Pool>(x)) return pool->is_max && always_sees_data(*pool) ? 1 : 0;
  const bool is_nearest = as<Resample>(x) && x.node().inputs.size() == 2;
  return as<Reshape>(x) || as<Transpose>(x) || as<Slice>(x) || as<Gather>(x) || is_nearest ? 1 : 0;
}

/// x on f of each of its picked operands.
template <class F>
Expr picking_from(const Expr& x, const F& f) {
  Exprs in = x.node().inputs;
  const auto picked = std::span(in).first(picked_operands(x));
  std::ranges::transform(picked, picked.begin(), f);
  const NameScope scope(x.name());
  return make_node(x.node().op, std::move(in));
}

template <class Test>
bool picks_only(const Expr& x, const Test& test) {
  const std::size_t picked = picked_operands(x);
  return picked > 0 && std::ranges::all_of(Operands(x.node().inputs).first(picked), test);
}

Expr first_operand_of(const Expr& x) { return operand(x); }

std::optional<Quantization> dequantized_by(const Expr& x) {
  return as<Dequantize>(x) ? Quantization::of(x) : std::nullopt;
}
std::optional<Quantization> quantized_by(const Expr& x) {
  return as<Quantize>(x) ? Quantization::of(x) : std::nullopt;
}

/// A value, and the clamps that follow it and that nothing else reads.
struct Clamped {
  Expr value;
  double low = -HUGE_VAL;
  double high = HUGE_VAL;

  Clamped(Expr x, const Facts& facts) : value(std::move(x)) {
    Exprs clamps;
    for (; facts.read_once(value) && narrow_bounds(value, low, high); value = Expr(operand(value)))
      clamps.push_back(value);
    // Bounds that cross depend on their order.
    low = -HUGE_VAL;
    high = HUGE_VAL;
    for (; !clamps.empty(); clamps.pop_back()) narrow_bounds(clamps.back(), low, high);
  }
};

/// Evaluates elementwise operations of one uint8 value at each of its 256 values. It uses float64,
/// so that the table does not depend on a CPU's approximations.
class Tabulator {
 public:
  explicit Tabulator(const Facts& facts) : facts_(facts) {}

  /// The results, or null if x is no such function.
  Expr operator()(const Expr& x) {
    const auto is_outside = [](const Expr& y) { return !is_elementwise(y); };
    const Exprs members = topological_order({x}, is_outside);
    for (const Expr& y : members) {
      if (y.dtype() != DType::float32 && y.dtype() != DType::boolean) return {};
      Exprs in;
      for (const Expr& each : y.node().inputs) {
        if (!in.emplace_back(value_of(each))) return {};
      }
      values_[&y.node()] = as<Cast>(y) ? in[0].astype(wide(y)) : make_node(y.node().op, in);
    }
    const Expr results = value_of(x);
    return source_ ? results : Expr();
  }

  const Expr& source() const { return source_; }

 private:
  static DType wide(const Expr& x) { return is_float(x.dtype()) ? DType::float64 : x.dtype(); }

  Expr value_of(const Expr& x) {
    if (const Expr* known = values_.find(&x.node())) return *known;
    if (const std::optional<double> value = uniform_value(x))
      return full({256}, *value, DType::float64).astype(wide(x));
    const std::optional<Quantization> from = dequantized_by(before_broadcast(x));
    if (!from) return {};
    const Expr& q = operand(before_broadcast(x));
    const auto real = [&](const Expr& codes) {
      return (codes.astype(DType::float64) - from->zero) * from->scale;
    };
    // A quantiser gives even a number in a formula its 8 bits.
    if (facts_.fixed(q) && elements(q) == 1) return broadcast_to(real(q.reshape({})), {256});
    if (as<Broadcast>(x)) return {};
    const Expr& source = as<Lookup>(q) ? operand(q) : q;
    if (source_ && !source_.is(source)) return {};
    source_ = source;
    return real(as<Lookup>(q) ? operand(q, 1) : arange(256));
  }

  const Facts& facts_;
  NodeMap<Expr> values_;
  Expr source_;
};

}  // namespace

// Weights are flipped too, and flipped back when their zero point is taken off.
Expr unsigned_activations(const Expr& x, const Facts& facts) {
  const auto is_flip = [](const Expr& y) { return as<FlipSign>(y) != nullptr; };
  if (is_flip(x)) return is_flip(operand(x)) ? operand(operand(x)) : Expr();
  if (x.dtype() == DType::int8 && picks_only(x, is_flip))
    return flip_sign(picking_from(x, first_operand_of));
  const Exprs& in = x.node().inputs;
  if ((!as<Quantize>(x) && !as<Dequantize>(x)) || in[2].dtype() != DType::int8) return {};
  if (as<Quantize>(x) && facts.fixed(x)) return {};
  if (as<Quantize>(x)) return flip_sign(make(Quantize{}, {in[0], in[1], flip_sign(in[2])}));
  return make(Dequantize{}, {flip_sign(in[0]), in[1], flip_sign(in[2])});
}

Expr dequantize_later(const Expr& x, const Facts& /*facts*/) {
  const Expr& source = operand(x);
  if (!as<Dequantize>(source) || !is_8_bit(operand(source).dtype())) return {};
  Exprs in = source.node().inputs;
  if (const auto* move = as<Transpose>(x)) {
    for (Expr& each : in) each = each.ndim() > 0 ? each.transpose(move->order) : each;
    return with_inputs(source, in);
  }
  const std::optional<Quantization> from = Quantization::of(source);
  if (!from) {
    const int added = x.ndim() - source.ndim();
    if (!as<Reshape>(x) || added < 1 ||
        !std::equal(source.shape().begin(), source.shape().end(), x.shape().begin() + added))
      return {};
    in[0] = in[0].reshape(x.shape());
    for (Expr& each : std::span(in).subspan(1))
      each = each.ndim() > 0 ? expand_dims(each, axis_range(0, added)) : each;
    return with_inputs(source, in);
  }
  if (as<Pad>(x) && uniform_value(operand(x, 1)) == 0)
    return from->dequantize(make_node(x.node().op, {in[0], in[2]}));
  const bool are_alike = picks_only(x, [&](const Expr& y) { return dequantized_by(y) == from; });
  return are_alike ? from->dequantize(picking_from(x, first_operand_of)) : Expr();
}

// But not before an operation that drops elements, which would only be more to quantise.
Expr quantize_earlier(const Expr& x, const Facts& facts) {
  const std::optional<Quantization> to = quantized_by(x);
  const Expr& source = operand(x);
  if (!to || picked_operands(source) == 0 || !facts.read_once(source) || as<Slice>(source) ||
      as<Gather>(source))
    return {};
  return picking_from(source, [&](const Expr& y) { return to->quantize(y); });
}

// A clamp between two equal quantisations may come before the first, where a layer takes it in.
Expr drop_requantizing(const Expr& x, const Facts& facts) {
  const std::optional<Quantization> to = quantized_by(x);
  if (!to) return {};
  if (dequantized_by(operand(x)) == to) return operand(operand(x));
  const auto [value, low, high] = Clamped(operand(x), facts);
  if (dequantized_by(value) != to) return {};
  const Expr& q = operand(value);
  if (quantized_by(q) != to || !facts.read_once(value) || !facts.read_once(q)) return {};
  return to->quantize(minimum(maximum(operand(q), low), high));
}

Expr tabulate(const Expr& x, const Facts& facts) {
  if (as<Lookup>(x) && as<Lookup>(operand(x))) {
    const Expr& inner = operand(x);
    const Expr both = Lookup::expand(Exprs{operand(inner, 1), operand(x, 1)});
    return make(Lookup{}, {operand(inner), both});
  }
  const std::optional<Quantization> to = quantized_by(x);
  Tabulator tabulator(facts);
  const Expr results = to ? tabulator(operand(x)) : Expr();
  if (!results) return {};
  const Expr steps = (results / to->scale).astype(DType::float32);
  const NameScope scope(operand(x).name());
  return make(Lookup{}, {tabulator.source(), Quantization{1, to->zero}.quantize(steps)});
}

Expr map_bytes(const Expr& x, const Facts& facts) {
  const std::optional<Quantization> to = quantized_by(x);
  if (!to) return {};
  const auto [value, low, high] = Clamped(operand(x), facts);
  const bool commutes = is_map(value, Scalar::add) || is_map(value, Scalar::multiply);
  if ((!commutes && !is_map(value, Scalar::subtract)) || !facts.read_once(value) || x.ndim() == 0)
    return {};
  const bool swaps = commutes && as<Broadcast>(operand(value, 0));
  const Expr& a = operand(value, swaps ? 1 : 0);
  const Expr& b = before_broadcast(operand(value, swaps ? 0 : 1));
  const std::optional<Quantization> from_a = dequantized_by(a);
  const std::optional<Quantization> from_b = dequantized_by(b);
  if (!from_a || !from_b) return {};
  const NameScope scope(value.name());
  return make(ByteMap{as<Map>(value)->op, *from_a, *from_b, *to, low, high},
              {operand(a), operand(b)});
}

Expr sum_bytes(const Expr& x, const Facts& /*facts*/) {
  const auto* op = as<Reduce>(x);
  const std::optional<Quantization> from = dequantized_by(operand(x));
  if (op == nullptr || op->op != Scalar::add || op->axes.empty() || !from) return {};
  // The axes must stay neighbours when the channels move to the end.
  const Axes& axes = op->axes;
  const bool are_pixels = axes[0] >= 2 && axes == axis_range(axes[0], axes.back() + 1);
  const Size terms = element_count(permuted(operand(x).shape(), axes));
  if ((axes.size() > 1 && !are_pixels) || !provably_less(terms * 255, INT32_MAX)) return {};
  return make(ByteSum{axes, *from}, {operand(operand(x))});
}

}  // namespace faltung::rules
