// Without a kernel for attention, the scores are values like any other. Taking the queries in
// blocks bounds them, and still leaves the products to the device's own library.
#include "functions/attention.h"
#include "passes/passes.h"

namespace faltung {

Exprs attention_in_blocks(const Exprs& outputs, const PassContext& context) {
  // Enough to fill the largest GPUs, and in float32 as much as a chunk of a convolution.
  constexpr Int kMostScores = Int{1} << 24;
  // Fewer would spend their time on reading the keys.
  constexpr Int kFewestQueries = 128;
  return transform(outputs, [&](const Expr& x, Exprs in) {
    const auto* forward = as<Attention>(x);
    const auto* backward = as<AttentionGrad>(x);
    if ((forward == nullptr && backward == nullptr) || context.has_kernel(x.node()))
      return with_inputs(x, std::move(in));
    const Size per_query = element_count({in[1].shape().begin(), in[1].shape().end() - 1});
    if (!provably_less(kMostScores, per_query * in[0].shape(-2)) ||
        !provably_less(kFewestQueries, in[0].shape(-2)) ||
        !context.trace.allow("attention_in_blocks", x.name()))
      return with_inputs(x, std::move(in));
    const Int queries =
        std::max<Int>(kMostScores / per_query.value() / kFewestQueries, 1) * kFewestQueries;
    if (forward != nullptr) return forward->in_blocks(in, queries);
    // With the same blocks, the gradient would share the forward pass's scores, and so keep them
    // all.
    return backward->in_blocks(in, queries / 2);
  });
}

}  // namespace faltung
