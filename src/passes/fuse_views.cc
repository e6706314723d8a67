// Matrix products and attention read and write with strides, so splitting heads, partitioning
// windows and joining heads again copy nothing.
#include "functions/attention.h"
#include "ops/matmul.h"
#include "passes/fused.h"
#include "passes/passes.h"

namespace faltung {
namespace {

bool takes_views(const Expr& x) {
  const Op& op = bare_op(x.node());
  return is_float(x.dtype()) && count(x) > 0 &&
         (as<Matmul>(op) || as<Attention>(op) || as<AttentionGrad>(op));
}

/// x as a region that only copies, but for its shape; otherwise null.
Expr as_copy(const Expr& x) {
  const Expr* source = &x;
  while (as<Reshape>(*source)) source = &operand(*source);
  const auto* region = as<Region>(*source);
  return region != nullptr && region->code.empty() ? *source : Expr();
}

/// Whether the kernel can read operand `i`, which it takes for this shape, through the view.
bool can_read(const Op& op, std::size_t i, const Strided& view, const Extents& shape) {
  const auto* product = as<Matmul>(op);
  // The GEMM takes a list of the first operand's rows. Every other matrix has two strides.
  const bool by_rows = product != nullptr && i == 0 && !product->transpose_a;
  const int inner = by_rows ? 1 : 2;
  if (std::ssize(shape) < 2 || std::ssize(view.shape) < 2 ||
      !std::equal(shape.end() - inner, shape.end(), view.shape.end() - inner))
    return false;
  // The first operand is read again and again, and should fill the cache lines that it touches.
  return product == nullptr || i == 1 || view.strides.back() == 1 || view.strides.end()[-2] == 1;
}

Expr read_view(const Expr& x, const Facts& facts) {
  if (!takes_views(x)) return {};
  OnViews op = OnViews::of(x.node());
  Exprs in = x.node().inputs;
  for (std::size_t i = 0; i < op.views.size(); ++i) {
    const Expr copy = as_copy(in[i]);
    if (!copy || !op.views[i].is_all_of(count(in[i]))) continue;
    const Strided& view = as<Region>(copy)->loads[0];
    // Fixed weights are packed once, from their plain form.
    const bool is_weights = i == 1 && as<Matmul>(*op.op) && facts.fixed(operand(copy));
    if (is_weights || !can_read(*op.op, i, view, op.shapes[i])) continue;
    op.views[i] = view;
    in[i] = operand(copy);
  }
  if (std::ranges::equal(in, x.node().inputs, &Expr::is)) return {};
  const auto* fused = as<WithEpilogue>(x);
  if (fused == nullptr) return make(op, in);
  WithEpilogue outer = *fused;
  outer.product = make_op(op);
  return make(outer, in);
}

/// If the view is a transposition of all of an array of this shape, its order. Axes of size 1,
/// which lie anywhere, come first.
std::optional<Axes> order_of(const Strided& view, const Extents& shape) {
  const Extents strides = compact_strides(shape);
  Axes order;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1) order.push_back(axis);
  }
  for (std::size_t i = 0; i < view.shape.size(); ++i) {
    for (int axis = 0; axis < std::ssize(shape) && view.shape[i] > 1; ++axis) {
      if (shape[axis] == view.shape[i] && strides[axis] == view.strides[i]) order.push_back(axis);
    }
  }
  const bool is_whole =
      view.offset == 0 && product(view.shape) == product(shape) &&
      std::ranges::is_permutation(order, axis_range(0, static_cast<int>(shape.size())));
  return is_whole ? std::optional(order) : std::nullopt;
}

Expr write_transposed(const Expr& x, const Facts& facts) {
  if (!as<Region>(x) || !as_copy(x)) return {};
  const Expr& y = operand(x);
  if (!takes_views(y) || as<WithEpilogue>(y) || !facts.read_once(y)) return {};
  OnViews op = OnViews::of(y.node());
  const std::optional<Axes> order = order_of(as<Region>(x)->loads[0], extents(y));
  if (!order) return {};
  op.order = permuted(op.order, *order);
  // The GEMM stores whole rows.
  if (as<Matmul>(*op.op) && op.order.back() != y.ndim() - 1) return {};
  const NameScope scope(y.name());
  return make(op, y.node().inputs).reshape(x.shape());
}

}  // namespace

Exprs fuse_views(const Exprs& outputs, const PassContext& context) {
  constexpr auto kRules =
      std::to_array<Rule>({{"read_view", read_view}, {"write_transposed", write_transposed}});
  const auto order = topological_order(outputs);
  return std::ranges::any_of(order, takes_views) ? rewrite(outputs, kRules, context) : outputs;
}

}  // namespace faltung
