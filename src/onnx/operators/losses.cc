// The classification losses.
#include <faltung/array.h>
#include <faltung/elementwise.h>
#include <faltung/network.h>

#include "functions/promote.h"
#include "onnx/operators.h"
#include "onnx/operators/inputs.h"

namespace faltung::onnx {
namespace {

Expr scores_of(Call& in) {
  const Expr x = floats(in, 0);
  require_channels(x);
  return x.astype(compute_type(x.dtype()));
}

Expr negative_log_likelihood(Call& in, const Expr& log_probabilities) {
  const Size& classes = log_probabilities.shape(1);
  const DType dtype = log_probabilities.dtype();
  Shape rows = log_probabilities.shape();
  rows.erase(rows.begin() + 1);
  const Expr labels = expect_shape(integers(in, 1), rows, "the labels");
  const std::optional<Int> ignore = in.find<Int>("ignore_index");
  const auto counted = [&](const Expr& x) {
    return ignore ? where(equal(labels, *ignore), 0, x) : x;
  };

  const Expr ids = from_zero(counted(labels), classes);
  const Expr weights =
      in.has(2) ? take(expect_shape(in[2], {classes}, "the weights").astype(dtype), ids, 0)
                : ones(rows, dtype);
  const Expr picked = take_along_axis(log_probabilities, expand_dims(ids, {1}), 1).reshape(rows);
  Expr loss = counted(-picked * weights);
  const std::string reduction = in.choice("reduction", {"mean", "sum", "none"});
  if (reduction != "none") loss = sum(loss);
  if (reduction == "mean") loss = loss / sum(counted(weights));
  return loss.astype(in[0].dtype());
}

Outputs softmax_cross_entropy(Call& in) {
  const Expr log_probabilities = log_softmax(scores_of(in), 1);
  return {negative_log_likelihood(in, log_probabilities), log_probabilities.astype(in[0].dtype())};
}

}  // namespace

Operators loss_operators() {
  return {
      {"NegativeLogLikelihoodLoss", 12, "-s",
       [](Call& in) { return negative_log_likelihood(in, scores_of(in)); }},
      {"SoftmaxCrossEntropyLoss", 12, "-s", softmax_cross_entropy},
  };
}

}  // namespace faltung::onnx
