#include "results.h"

#include <algorithm>
#include <cmath>

namespace faltung::cli {
namespace {

constexpr Int kFirstValues = 10;

/// The range and mean of the finite values, and the number of the others.
struct Statistics {
  double min = HUGE_VAL, max = -HUGE_VAL, mean = 0;
  Int finite = 0, non_finite = 0;
};

Statistics measure(const Tensor& tensor) {
  Statistics result;
  const Tensor values = tensor.astype(DType::float64);
  for (const double value : values.values<double>()) {
    if (!std::isfinite(value)) continue;
    result.min = std::min(result.min, value);
    result.max = std::max(result.max, value);
    result.mean += (value - result.mean) / static_cast<double>(++result.finite);
  }
  result.non_finite = tensor.size() - result.finite;
  return result;
}

template <class T>
std::vector<T> first_values(const Tensor& tensor) {
  const Tensor first =
      tensor.part(0, {std::min(tensor.size(), kFirstValues)}).astype(dtype_of<T>());
  return {first.values<T>().begin(), first.values<T>().end()};
}

void print_values(const Tensor& tensor, const Statistics& statistics) {
  if (tensor.size() == 0) return;
  fmt::print(" ");
  if (is_float(tensor.dtype())) {
    for (const double value : first_values<double>(tensor)) fmt::print(" {:.6g}", value);
  } else if (tensor.dtype() == DType::uint64) {
    for (const auto value : first_values<std::uint64_t>(tensor)) fmt::print(" {}", value);
  } else {
    for (const Int value : first_values<Int>(tensor)) fmt::print(" {}", value);
  }
  const bool more = tensor.size() > kFirstValues;
  fmt::print("{}\n", more ? " ..." : "");
  if (more && statistics.finite > 0) {
    fmt::print("  min {:.6g}, max {:.6g}, mean {:.6g}\n", statistics.min, statistics.max,
               statistics.mean);
  }
}

Json first_as_json(const Tensor& tensor) {
  if (is_float(tensor.dtype())) return first_values<double>(tensor);
  if (tensor.dtype() == DType::uint64) return first_values<std::uint64_t>(tensor);
  return first_values<Int>(tensor);
}

void print_ranking(const Ranking& ranking) {
  const Class& best = ranking.front();
  fmt::print("  {:>6} {:>11}{}{}\n", "class", "score", best.softmax ? "  softmax" : "",
             best.label.empty() ? "" : "  label");
  for (const Class& entry : ranking) {
    fmt::print("  {:6} {:11.6g}{}{}\n", entry.index, entry.score,
               entry.softmax ? fmt::format(" {:7.2f}%", 100 * *entry.softmax) : "",
               entry.label.empty() ? "" : "  " + entry.label);
  }
}

Json ranking_to_json(const Ranking& ranking) {
  std::vector<Json> entries;
  for (const Class& entry : ranking) {
    Json::Fields fields = {{"class", entry.index}, {"score", entry.score}};
    if (entry.softmax) fields.emplace_back("softmax", *entry.softmax);
    if (!entry.label.empty()) fields.emplace_back("label", entry.label);
    entries.push_back(Json::object(fields));
  }
  return entries;
}

}  // namespace

void print(const Result& result) {
  fmt::print("{}: {}{}\n", result.name, to_string(result.value),
             result.file.empty() ? "" : ", saved as " + result.file);
  const Statistics statistics = measure(result.value);
  if (result.top.empty()) print_values(result.value, statistics);
  for (std::size_t row = 0; row < result.top.size(); ++row) {
    if (result.top.size() > 1) fmt::print("  row {}\n", row);
    print_ranking(result.top[row]);
  }
  if (statistics.non_finite > 0) {
    fmt::print("  NaN or infinite: {} of {}\n", statistics.non_finite, result.value.size());
  }
}

Json to_json(const Result& result) {
  const Tensor& value = result.value;
  const Statistics statistics = measure(value);
  Json::Fields fields = {
      {"name", result.name},
      {"dtype", to_string(value.dtype())},
      {"shape", value.shape()},
      {"first", first_as_json(value)},
      {"non_finite", statistics.non_finite},
  };
  if (statistics.finite > 0) {
    fields.insert(fields.end(),
                  {{"min", statistics.min}, {"max", statistics.max}, {"mean", statistics.mean}});
  }
  std::vector<Json> rows;
  std::ranges::transform(result.top, std::back_inserter(rows), ranking_to_json);
  if (!rows.empty()) fields.emplace_back("top", rows);
  if (!result.file.empty()) fields.emplace_back("file", result.file);
  return Json::object(fields);
}

}  // namespace faltung::cli
