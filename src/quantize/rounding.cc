#include "quantize/rounding.h"

#include <cmath>
#include <numeric>

namespace faltung::quantizer {
namespace {

/// The moments of one block of terms as U D U', with U upper triangular with ones on its diagonal.
/// An error e then costs the sum of D[j] (e U)[j]^2, so rounding term j should aim at its own
/// weight plus the errors of the terms before it, times column j of U.
struct Factored {
  /// The terms, the largest inputs first: their errors then have the most others to make up for
  /// them.
  std::vector<Int> order;
  std::vector<float> upper;
  std::vector<double> diagonal;

  /// `factors` has one for each term. `damping` is in units of the mean diagonal entry.
  Factored(const float* moments, Int pitch, std::span<const float> factors, double damping)
      : order(factors.size()), upper(factors.size() * factors.size()), diagonal(factors.size()) {
    const Int n = std::ssize(factors);
    const auto moment = [&](Int i, Int j) {
      return double{moments[i * pitch + j]} * factors[i] * factors[j];
    };
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater{}, [&](Int i) { return moment(i, i); });
    double mean = 0;
    for (Int i = 0; i < n; ++i) mean += moment(i, i) / static_cast<double>(n);

    // Row j holds column j of the matrix, down to the diagonal.
    std::vector<double> rest(n * n);
    for (Int j = 0; j < n; ++j) {
      for (Int i = 0; i <= j; ++i) rest[j * n + i] = moment(order[i], order[j]);
      rest[j * n + j] += damping * mean;
    }
    for (Int j = n - 1; j >= 0; --j) {
      const double* column = &rest[j * n];
      diagonal[j] = column[j];
      for (Int k = 0; k < j && column[j] > 0 && std::isfinite(column[j]); ++k) {
        const double ratio = column[k] / column[j];
        upper[k * n + j] = static_cast<float>(ratio);
        for (Int i = 0; i <= k; ++i) rest[k * n + i] -= ratio * column[i];
      }
    }
  }

  /// Rounds weights that are given in steps, and returns the cost in steps squared.
  double round(const float* weights, float limit, std::int8_t* rounded) const {
    const Int n = std::ssize(order);
    std::vector<float> carried(n);
    double cost = 0;
    for (Int j = 0; j < n; ++j) {
      const float aim = weights[order[j]] + carried[j];
      const float whole = std::clamp(std::nearbyint(aim), -limit, limit);
      rounded[order[j]] = static_cast<std::int8_t>(whole);
      cost += diagonal[j] * (aim - whole) * (aim - whole);
      const float error = weights[order[j]] - whole;
      const float* row = &upper[j * n];
      for (Int k = j + 1; k < n; ++k) carried[k] += error * row[k];
    }
    return cost;
  }
};

}  // namespace

RoundedWeights round_weights(const Layer& layer, const LayerStatistics& stats, const Range& input,
                             int limit) {
  const auto most = static_cast<float>(limit);
  const Int terms = layer.terms();
  const Int width = layer.outputs() / layer.groups;
  RoundedWeights result{Tensor::empty(DType::int8, layer.weights.shape()),
                        std::vector<float>(layer.outputs()), std::vector<double>(layer.outputs())};
  // Moments from few windows are trusted less.
  const double damping = 0.01 + 0.1 * static_cast<double>(stats.block) /
                                    static_cast<double>(std::max<Int>(stats.windows, 1));
  const float* moments = stats.moments.values<float>().data();
  std::vector<float> factors(terms, 1);
  std::vector<float> steps(width * terms);
  for (Int first = 0; first < layer.outputs(); first += width) {
    for (Int k = 0; k < terms && !input.factors.empty(); ++k)
      factors[k] = input.factors[layer.channel(first, k)];
    for (Int output = first; output < first + width; ++output) {
      const std::span row = std::span(steps).subspan((output - first) * terms, terms);
      std::ranges::transform(layer.weights.values<float>().subspan(output * terms, terms), factors,
                             row.begin(), std::divides{});
      // The bias must fit int32 too.
      const float bias = layer.bias ? std::abs(layer.bias.values<float>()[output]) : 0;
      const float largest =
          std::abs(std::ranges::max(row, {}, [](float w) { return std::abs(w); }));
      const float scale = std::max({largest / most, bias / input.scale * 0x1p-30F, 1e-12F});
      for (float& w : row) w /= scale;
      result.scales[output] = scale;
    }
    for (Int k = 0; k < terms; k += stats.block, moments += stats.block * stats.block) {
      const Factored block(moments, stats.block,
                           std::span(factors).subspan(k, std::min(stats.block, terms - k)),
                           damping);
      for (Int output = first; output < first + width; ++output) {
        std::int8_t* to = result.values.mutable_values<std::int8_t>().data() + output * terms + k;
        result.errors[output] += std::pow(result.scales[output], 2) *
                                 block.round(&steps[(output - first) * terms + k], most, to);
      }
    }
  }
  return result;
}

}  // namespace faltung::quantizer
