#include "train/state.h"

#include <algorithm>

namespace faltung::cli {
namespace {

std::vector<std::pair<Parameter, Parameter>> with_copies(const Model& model) {
  std::vector<std::pair<Parameter, Parameter>> pairs;
  for (const auto* group : {&model.parameters(), &model.statistics()}) {
    for (const auto& [name, x] : *group)
      pairs.emplace_back(x, parameter(x.value(), "best." + x.name()));
  }
  return pairs;
}

Function reading_all(const std::vector<std::pair<Parameter, Parameter>>& pairs) {
  std::vector<Expr> all;
  for (const auto& [own, copy] : pairs) all.insert(all.end(), {own, copy});
  return function({}, all, {.threads = 1});
}

Function compile_forward(const Model& model, const Extents& shape, const Random& rng,
                         const FunctionOptions& options) {
  const Expr images = input("images", to_shape(shape));
  return function({images}, model.with_momentum(1)({images}, {.training = true, .rng = rng}),
                  options);
}

}  // namespace

KeptWeights::KeptWeights(const Model& model)
    : pairs_(with_copies(model)), holder_(reading_all(pairs_)) {}

void KeptWeights::keep() const {
  for (const auto& [own, copy] : pairs_) copy.assign(own.value());
}

void KeptWeights::restore() const {
  for (const auto& [own, copy] : pairs_) own.assign(copy.value());
}

bool has_blank_statistics(const Model& model) {
  return std::ranges::all_of(model.statistics(), [](const auto& entry) {
    const Tensor values = entry.second.value().astype(DType::float64);
    return std::ranges::all_of(values.values<double>(),
                               [](double value) { return value == 0 || value == 1; });
  });
}

StatisticsMeter::StatisticsMeter(const Model& model, const ImageLayout& layout, Int pass,
                                 const FunctionOptions& options)
    : model_(model),
      pass_(pass),
      forward_(compile_forward(model, layout.batch_shape(pass), dropout_, options)) {}

void StatisticsMeter::measure(Batches& batches, Int images) const {
  // More would hardly change the result.
  constexpr Int kMostImages = 512;
  const Int passes = std::max<Int>(std::min(images, kMostImages) / pass_, 1);
  dropout_.state().assign(Tensor::zeros(DType::int64, {2}));
  std::map<std::string, Tensor> means;
  for (Int i = 0; i < passes; ++i) {
    forward_({batches.training(0, i * pass_, pass_).images});
    for (const auto& [name, x] : model_.statistics()) {
      const Tensor latest = x.value().astype(DType::float64);
      if (i == 0) means[name] = Tensor::zeros(DType::float64, latest.shape());
      for (Int k = 0; double& mean : means[name].mutable_values<double>())
        mean += latest.values<double>()[k++] / passes;
    }
  }
  for (const auto& [name, x] : model_.statistics()) x.assign(means[name].astype(x.dtype()));
}

}  // namespace faltung::cli
