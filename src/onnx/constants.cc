// The reference computes what is known. What depends on unknown sizes is computed as fractions of
// Sizes, so that Cast(Floor(Cast(h) * 0.5)) is h//2, and Where(Equal(n, -1), 1, n) is n.
#include "onnx/constants.h"

#include <bit>
#include <cmath>
#include <numeric>

#include "graph/walk.h"
#include "onnx/value.h"
#include "ops/annotations.h"
#include "ops/gather.h"
#include "ops/leaves.h"
#include "ops/map.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "runtime/reference.h"

namespace faltung::onnx {
namespace {

// Beyond these a device does the work, in a stage of its own.
constexpr std::size_t kMostSteps = 2000;
constexpr double kMostWork = 1 << 18;
/// Leaves most of a float32's 24 bits to the size that it scales.
constexpr Int kLargestScale = 1024;

/// Ends the attempt: no formula is sure to give what a device would.
struct NoFormula {};

struct Fraction {
  Size top;
  Int bottom = 1;

  /// Whether a float holds it exactly. If not, it is only good for rounding to a whole number.
  bool is_exact() const { return std::has_single_bit(static_cast<std::uint64_t>(bottom)); }
  Size floor() const { return floor_divide(top, bottom); }
  Size truncated() const {
    if (bottom == 1) return top;
    return floor_divide(maximum(top, 0), bottom) - floor_divide(maximum(-top, 0), bottom);
  }
};
using Fractions = std::vector<Fraction>;

Fraction fraction_of(double value) {
  for (Int bottom = 1; bottom <= kLargestScale; bottom *= 2) {
    const double top = value * static_cast<double>(bottom);
    if (top == std::floor(top) && std::abs(top) <= (bottom == 1 ? 0x1p24 : kLargestScale)) {
      return {static_cast<Int>(top), bottom};
    }
  }
  throw NoFormula();
}

/// 1 or 0.
Size is_positive(const Size& a) {
  if (maximum(a, 1) == a) return 1;
  return minimum(maximum(a, 0), 1);
}
Size is_nonzero(const Size& a) { return is_positive(a) + is_positive(-a); }

Fraction apply(Scalar op, const Fraction& a, const Fraction& b) {
  if (op == Scalar::floor) return {a.floor()};
  if (op == Scalar::ceil) return {floor_divide(a.top + a.bottom - 1, a.bottom)};
  if (!a.is_exact() || !b.is_exact()) throw NoFormula();
  const Int bottom = std::max(a.bottom, b.bottom);
  const Size p = a.top * (bottom / a.bottom);
  const Size q = b.top * (bottom / b.bottom);
  const auto quotient = [&] {
    if (!q.known() || q.value() < 1) throw NoFormula();
    return Fraction{p, q.value()};
  };
  switch (op) {
    case Scalar::negative: return {-p, bottom};
    case Scalar::abs: return {maximum(p, -p), bottom};
    case Scalar::add: return {p + q, bottom};
    case Scalar::subtract: return {p - q, bottom};
    case Scalar::multiply: return {a.top * b.top, (Size(a.bottom) * b.bottom).value()};
    case Scalar::divide: return quotient();
    case Scalar::floor_divide: return {quotient().floor()};
    case Scalar::trunc_divide: return {quotient().truncated()};
    case Scalar::remainder: return {p - quotient().floor() * q, bottom};
    case Scalar::minimum: return {minimum(p, q), bottom};
    case Scalar::maximum: return {maximum(p, q), bottom};
    case Scalar::equal: return {1 - is_nonzero(p - q)};
    case Scalar::not_equal: return {is_nonzero(p - q)};
    case Scalar::less: return {is_positive(q - p)};
    case Scalar::less_equal: return {1 - is_positive(p - q)};
    default: throw NoFormula();
  }
}

Fraction converted(const Fraction& a, DType dtype) {
  if (a.bottom > kLargestScale) throw NoFormula();
  // A float32 would round it.
  if (dtype == DType::float32 && SizeTrace::is_traced(a.top) &&
      provably_less(1 << 24, maximum(a.top, -a.top)))
    throw NoFormula();
  if (dtype == DType::float32 || dtype == DType::float64) return a;
  if (dtype == DType::int64 || dtype == DType::int32) return {a.truncated()};
  if (dtype != DType::boolean) throw NoFormula();
  const bool is_bit = a.bottom == 1 && maximum(a.top, 0) == a.top && minimum(a.top, 1) == a.top;
  return {is_bit ? a.top : is_nonzero(a.top)};
}

/// The values of an expression and of all that it reads.
class Folder {
 public:
  /// A formula keeps a traced size free. Otherwise its value is taken.
  explicit Folder(bool keeps_traced) : keeps_traced_(keeps_traced) {}

  /// Whether x now has a value of either kind.
  bool fold(const Expr& x) try {
    std::size_t steps = 0;
    bool hopeless = false;
    const Exprs order = topological_order({x}, [&](const Expr& y) {
      hopeless = hopeless || as<Input>(y) || as<State>(y) || ++steps > kMostSteps ||
                 !std::ranges::all_of(y.shape(), &Size::known);
      return hopeless;
    });
    if (hopeless) return false;
    double work = 0;
    for (const Expr& y : order)
      work += static_cast<double>(count(y)) + y.node().op->flops(y.node());
    if (work > kMostWork) return false;
    for (const Expr& y : order) step(y);
    return true;
  } catch (const NoFormula&) {
    return false;
  }

  /// Null if it depends on an unknown size.
  const Tensor* known(const Expr& x) const { return known_.find(&x.node()); }

  Fractions fractions(const Expr& x) const {
    const Tensor* value = known(x);
    if (value == nullptr) return formulas_.at(&x.node());
    Fractions result;
    for (Int i = 0; i < value->size(); ++i) {
      result.push_back(is_float(x.dtype()) ? fraction_of(value->values<double>()[i])
                                           : Fraction{value->values<Int>()[i]});
    }
    return result;
  }

 private:
  bool is_number(const Size& size) const {
    return keeps_traced_ ? is_constant(size) : size.known();
  }

  void step(const Expr& y) {
    const Exprs& in = y.node().inputs;
    const auto* literal = as<Literal>(y);
    const Size* size = literal != nullptr ? std::get_if<Size>(&literal->value) : nullptr;
    Tensor value;
    if (size != nullptr && !is_number(*size)) {
      formulas_[&y.node()] = {converted({*size}, y.dtype())};
      return;
    }
    if (std::ranges::all_of(in, [&](const Expr& x) { return known(x) != nullptr; })) {
      value = evaluate_node(y, lookup(known_, in));
    } else {
      Fractions result = formulas(y);
      const auto is_known = [&](const Fraction& a) { return is_number(a.top) && a.bottom == 1; };
      if (!std::ranges::all_of(result, is_known)) {
        formulas_[&y.node()] = std::move(result);
        return;
      }
      Extents numbers;
      for (const Fraction& a : result) numbers.push_back(a.top.value());
      value = Tensor::from(numbers, extents(y));
    }
    // Rounded at each step, as a device would: floor(10 * 0.7f) is 7, but 6 in float64.
    known_[&y.node()] = value.astype(y.dtype()).astype(wide_type(y.dtype()));
  }

  Fractions formulas(const Expr& y) const {
    const Exprs& in = y.node().inputs;
    if (count(y) > HostArray::kMostElements || count(in[0]) > HostArray::kMostElements) {
      throw NoFormula();
    }
    if (as<Reshape>(y) || as<Transpose>(y) || as<Broadcast>(y) || as<Slice>(y) || as<Concat>(y) ||
        as<Pad>(y) || as<Gather>(y)) {
      return moved(y);
    }
    Fractions result = fractions(in[0]);
    if (const auto* map = as<Map>(y)) {
      const Fractions b = fractions(in.back());
      for (std::size_t i = 0; i < b.size(); ++i) result[i] = apply(map->op, result[i], b[i]);
    } else if (as<Where>(y)) {
      const Fractions a = fractions(in[1]);
      const Fractions b = fractions(in[2]);
      for (std::size_t i = 0; i < b.size(); ++i) {
        const Fraction gain = apply(Scalar::subtract, a[i], b[i]);
        result[i] = apply(Scalar::add, b[i], apply(Scalar::multiply, result[i], gain));
      }
    } else if (const auto* reduce = as<Reduce>(y); reduce != nullptr && count(y) == 1) {
      result = {
          std::accumulate(result.begin() + 1, result.end(), result[0],
                          [&](const auto& a, const auto& b) { return apply(reduce->op, a, b); })};
    } else if (!as<Cast>(y) && !is_annotation(y)) {
      throw NoFormula();
    }
    for (Fraction& each : result) each = converted(each, y.dtype());
    return result;
  }

  /// Has the reference move the elements' numbers.
  Fractions moved(const Expr& y) const {
    Fractions all;
    std::vector<Tensor> operands;
    for (const Expr& x : y.node().inputs) {
      if (as<Gather>(y) && !operands.empty()) {
        if (known(x) == nullptr) throw NoFormula();
        operands.push_back(*known(x));
        continue;
      }
      Extents numbers(count(x));
      std::iota(numbers.begin(), numbers.end(), all.size());
      operands.push_back(Tensor::from(numbers, extents(x)).astype(wide_type(x.dtype())));
      std::ranges::copy(fractions(x), std::back_inserter(all));
    }
    const Tensor numbers = evaluate_node(y, operands).astype(DType::int64);
    Fractions result;
    for (const Int i : numbers.values<Int>()) result.push_back(all[i]);
    return result;
  }

  bool keeps_traced_;
  NodeMap<Tensor> known_;
  NodeMap<Fractions> formulas_;
};

std::optional<Shape> whole_numbers(const Expr& x, Folder folder) try {
  if (!folder.fold(x)) return {};
  Shape sizes;
  for (const Fraction& each : folder.fractions(x)) {
    if (each.floor() * each.bottom != each.top) return {};
    sizes.push_back(each.floor());
  }
  return sizes;
} catch (const NoFormula&) {
  return {};
}

}  // namespace

Tensor constant_value(const Expr& x) {
  if (const auto* constant = as<Constant>(x)) return constant->value;
  Folder folder(false);
  if (!folder.fold(x) || folder.known(x) == nullptr) return {};
  return folder.known(x)->astype(x.dtype());
}

std::optional<Shape> size_values(const Expr& x) {
  const std::optional<Shape> sizes = whole_numbers(x, Folder(true));
  return sizes ? sizes : whole_numbers(x, Folder(false));
}

}  // namespace faltung::onnx
