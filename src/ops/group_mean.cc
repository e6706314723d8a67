#include "ops/group_mean.h"

#include "graph/walk.h"

namespace faltung {

double GroupMean::flops(const Node& node) const {
  return static_cast<double>(element_count(node.type.shape).value()) * ranks->size();
}

// Each rank's value reaches every rank's result, so this differentiates the sum of their losses.
Exprs GroupMean::gradient(const Expr& y, const Expr& g) const {
  Exprs result(y.node().inputs.size());
  result[0] = make(*this, {g});
  return result;
}

void GroupMean::evaluate(const Node& /*node*/, Values in, Tensor& out) const {
  ranks->mean(label(out.dtype()), out.dtype(), out.size(), in[0].data(), out.mutable_data());
}

std::string GroupMean::label(DType dtype) const {
  std::string result = text("mean {} of a function", position + 1);
  for (const Shape& shape : shapes) result += text("\n{}{}", dtype, shape);
  return result;
}

Exprs chain_group_means(const Exprs& outputs) {
  Expr earlier;
  int position = 0;
  return transform(outputs, [&](const Expr& x, Exprs operands) {
    const auto* op = as<GroupMean>(x);
    if (op == nullptr) return with_inputs(x, std::move(operands));
    if (earlier) operands.push_back(earlier);
    return earlier = make(GroupMean{op->ranks, op->shapes, position++}, std::move(operands));
  });
}

}  // namespace faltung
