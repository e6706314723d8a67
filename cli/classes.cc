#include "classes.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

namespace faltung::cli {
namespace {

Ranking rank_row(std::span<const double> scores, Int count, const std::vector<std::string>& labels,
                 bool are_logits) {
  std::vector<Int> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](Int a, Int b) {
    return scores[a] > scores[b] || (std::isnan(scores[a]) && !std::isnan(scores[b]));
  });
  order.resize(std::min<Int>(count, std::ssize(order)));

  const double best = scores[order.front()];
  double total = 0;
  for (const double score : scores) total += std::exp(score - best);
  const bool logits =
      are_logits || std::ranges::any_of(scores, [](double s) { return s < 0 || s > 1; });

  Ranking ranking;
  for (const Int index : order) {
    ranking.push_back({index, labels.empty() ? "" : labels[index], scores[index], {}});
    if (logits) ranking.back().softmax = std::exp(scores[index] - best) / total;
  }
  return ranking;
}

}  // namespace

std::optional<Int> class_count(const Tensor& output) {
  const Extents& shape = output.shape();
  if (!is_float(output.dtype()) || shape.empty() || output.size() == 0) return {};
  if (shape.size() == 1) return shape[0];
  const Int classes = *std::max_element(shape.begin() + 1, shape.end());
  if (shape[0] * classes != output.size()) return {};
  return classes;
}

std::vector<Ranking> rank_classes(const Tensor& output, Int count,
                                  const std::vector<std::string>& labels, bool are_logits) {
  const Int classes = class_count(output).value_or(output.size());
  const Tensor scores = output.astype(DType::float64);
  std::vector<Ranking> rows;
  for (Int first = 0; first < scores.size(); first += classes) {
    rows.push_back(
        rank_row(scores.values<double>().subspan(first, classes), count, labels, are_logits));
  }
  return rows;
}

}  // namespace faltung::cli
