#include "quantize/ranges.h"

#include <cmath>
#include <numeric>
#include <ranges>

namespace faltung::quantizer {
namespace {

/// Clipped elements all err the same way, so their errors add up faster than independent ones.
constexpr double kClipping = 16;
/// Other inputs will reach further than the samples. So a range grows as long as that adds no more
/// than this share to its cost, up to this many times the largest element.
constexpr double kSpareCost = 0.25, kMostHeadroom = 1.5;
/// A cost that nobody would notice: an error of 0.1%.
constexpr double kNegligible = 1e-6;
/// Channels that are evened out keep this much room beyond their largest elements, and no factor is
/// more than this, since the weights that divide by it lose as many bits.
constexpr double kChannelHeadroom = 1.3, kLargestFactor = 16, kLargestDepthwiseFactor = 64;
/// A step in float is slower. It is taken if that saves more than this cost, times the step's share
/// of all the elements that the network computes.
constexpr double kPriceOfFloat = 0.002;

/// The variance of rounding to 8 bits, for a range of width 1.
constexpr double kRounding = 1.0 / (12 * 255 * 255);

Range spanning(double low, double high, double cost) {
  // A value that was always 0 gets an ordinary scale.
  const double scale = high > low ? std::clamp((high - low) / 255, 1e-12, 1e12) : 1.0 / 255;
  return {static_cast<float>(scale), static_cast<int>(std::min(std::round(-low / scale), 255.0)),
          cost};
}

/// The range with the least cost of clipping and rounding, and then some headroom.
Range best_range(const ValueStatistics& stats) {
  const double total = std::reduce(stats.sensitivity.begin(), stats.sensitivity.end());
  const double first = stats.low();
  const double bin = (stats.high() - first) / ValueStatistics::kBins;
  const auto cost = [&](const std::array<double, 2>& ends) {
    double clipping = 0;
    for (Int i = 0; i < ValueStatistics::kBins; ++i) {
      const double x = first + (static_cast<double>(i) + 0.5) * bin;
      const double lost = x - std::clamp(x, ends[0], ends[1]);
      clipping += stats.histogram[i] * lost * lost;
    }
    return kClipping * clipping + kRounding * total * (ends[1] - ends[0]) * (ends[1] - ends[0]);
  };
  const std::array<double, 2> widest = {first * kMostHeadroom, stats.high() * kMostHeadroom};
  constexpr double kStep = 0.95;
  constexpr int kSteps = 90;
  std::array<double, 2> best = widest;
  double least = cost(best);
  for (const int side : {1, 0, 1, 0}) {
    std::array<double, 2> ends = best;
    ends[side] = widest[side];
    for (int i = 0; i < kSteps; ++i, ends[side] *= kStep) {
      if (cost(ends) < least) least = cost(best = ends);
    }
  }
  const double allowed = least * (1 + kSpareCost) + kNegligible;
  for (int i = 0; i < kSteps; ++i) {
    const std::array wider = {std::max(best[0] / kStep, widest[0]),
                              std::min(best[1] / kStep, widest[1])};
    if (cost(wider) > allowed) break;
    best = wider;
  }
  return spanning(best[0], best[1], cost(best));
}

/// A range for the channels once they are evened out. Only those that matter are stretched, since
/// any that is has less room for what the samples did not show.
Range evened_range(const ValueStatistics& stats, double largest_factor) {
  const std::size_t channels = stats.lowest.size();
  // The width that a channel needs if this share of it lies below 0.
  const auto width = [&](std::size_t c, double below) {
    const double under = stats.lowest[c] < 0 ? -stats.lowest[c] / below : 0;
    return kChannelHeadroom *
           std::max(under, stats.highest[c] > 0 ? stats.highest[c] / (1 - below) : 0);
  };
  const auto tightest_cost = [&](double below) {
    double cost = 0;
    for (std::size_t c = 0; c < channels; ++c)
      cost += stats.sensitivity[c] * std::pow(width(c, below), 2);
    return cost;
  };
  double below = stats.low() < 0 ? 0.5 : 0;
  for (int zero = 3; zero < 255 && stats.low() < 0; zero += 3) {
    if (tightest_cost(zero / 255.0) < tightest_cost(below)) below = zero / 255.0;
  }
  below = std::round(below * 255) / 255;
  double widest = 0;
  for (std::size_t c = 0; c < channels; ++c) widest = std::max(widest, width(c, below));
  Range range = spanning(-below * widest, (1 - below) * widest, 0);
  // Each channel may cost twice what the mean one has to.
  const double allowance =
      (2 * tightest_cost(below) + kNegligible / kRounding) / static_cast<double>(channels);
  for (std::size_t c = 0; c < channels; ++c) {
    const double affordable = std::sqrt(allowance / std::max(stats.sensitivity[c], 1e-300));
    const double own =
        std::min(std::max({width(c, below), affordable, widest / largest_factor}), widest);
    range.factors.push_back(own > 0 ? static_cast<float>(widest / own) : 1);
    range.cost += kRounding * stats.sensitivity[c] * own * own;
  }
  return range;
}

class RangeChooser {
 public:
  RangeChooser(const Network& network, const Calibration& calibration, const Names& in_float)
      : network_(network), calibration_(calibration), in_float_(in_float) {
    for (const Layer& layer : network.layers())
      elements_ += calibration.values.at({layer.output, layer.axis}).elements;
  }

  std::map<std::string, Range> choose() && {
    // Whether a value is worth quantising depends on what is done with its readers' results.
    for (const std::string& value : points_.values | std::views::reverse) decide(value);
    for (const std::string& value : points_.values) inherit(value);
    for (auto& [value, range] : ranges_) {
      for (const std::size_t reader : network_.readers(value)) {
        if (quantized_layer(reader) != nullptr ||
            (range.factors.empty() && made_in_8_bits(reader) > 0))
          range.readers.push_back(reader);
      }
    }
    return std::move(ranges_);
  }

 private:
  const ValueStatistics& stats(const std::string& value) const {
    return calibration_.at(network_, value);
  }
  double price(double elements) const {
    return 10 * kNegligible + kPriceOfFloat * elements / std::max(elements_, 1.0);
  }

  const Layer* quantized_layer(std::size_t node) const {
    const Layer* layer = network_.layer_at(node);
    return layer != nullptr && !in_float_.contains(layer->name) ? layer : nullptr;
  }

  bool is_plain(const std::string& value) const {
    return ranges_.contains(value) && ranges_.at(value).factors.empty();
  }

  /// If a node that is no layer starts a step on 8 bits, the elements of its result, and else 0.
  double made_in_8_bits(std::size_t node) const {
    double largest = 0;
    std::vector<std::size_t> pending = {node};
    for (Names seen; !pending.empty();) {
      const std::size_t next = pending.back();
      pending.pop_back();
      const Role role = network_.role(next);
      if (role == Role::other || role == Role::layer) continue;
      for (const std::string& result : network_.graph().nodes[next].outputs) {
        if (points_.passed.contains(result) && seen.insert(result).second)
          std::ranges::copy(network_.readers(result), std::back_inserter(pending));
        // A mean is small, so summing bytes pays however it is then quantised.
        const bool is_summed = role == Role::averages && ranges_.contains(result);
        if (is_plain(result) || is_summed) largest = std::max(largest, stats(result).elements);
      }
    }
    return largest;
  }

  double fed_by(const std::string& value) const {
    double largest = 0;
    for (const std::size_t reader : network_.readers(value))
      largest = std::max(largest, made_in_8_bits(reader));
    return largest;
  }

  /// The layer that alone makes the value, perhaps with a ReLU, for layers alone to read.
  const Layer* scalable_source(const std::string& value) const {
    const auto is_layer = [&](std::size_t node) { return quantized_layer(node) != nullptr; };
    std::optional<std::size_t> node = network_.producer(value);
    if (!node || network_.is_output(value) ||
        !std::ranges::all_of(network_.readers(value), is_layer))
      return nullptr;
    const onnx::Node* source = &network_.graph().nodes[*node];
    if (source->op == "Relu" && points_.passed.contains(source->inputs[0]) &&
        network_.readers(source->inputs[0]).size() == 1)
      source = &network_.graph().nodes[*(node = network_.producer(source->inputs[0]))];
    const Layer* layer = quantized_layer(*node);
    const bool has_other_bias = source->inputs.size() > 2 && !source->inputs[2].empty() &&
                                (layer == nullptr || !layer->bias);
    return layer != nullptr && layer->has_windows && !has_other_bias &&
                   layer->axis == Calibration::axis_of(network_, value)
               ? layer
               : nullptr;
  }

  /// Nothing unless all the layers that read the value see the same channels in it.
  std::optional<Range> evened(const std::string& value) const {
    bool are_depthwise = true;
    for (const std::size_t reader : network_.readers(value)) {
      const Layer* layer = quantized_layer(reader);
      if (layer == nullptr) continue;
      if (!layer->has_windows || layer->axis != Calibration::axis_of(network_, value)) return {};
      are_depthwise &= layer->terms() == layer->taps();
    }
    Range range =
        evened_range(stats(value), are_depthwise ? kLargestDepthwiseFactor : kLargestFactor);
    range.scaled_by = scalable_source(value);
    return range;
  }

  void decide(const std::string& value) {
    if (points_.required.contains(value)) {
      const Range plain = best_range(stats(value));
      const std::optional<Range> even = evened(value);
      const bool pays = even && plain.cost - even->cost >
                                    price(even->scaled_by != nullptr ? 0 : stats(value).elements);
      ranges_[value] = pays ? *even : plain;
    } else if (const double fed = fed_by(value);
               fed > 0 && !network_.is_output(value) && stats(value).is_finite) {
      const Range plain = best_range(stats(value));
      if (plain.cost <= price(std::max(fed, stats(value).elements))) ranges_[value] = plain;
    }
  }

  /// What is only picked from a quantised value keeps its scale, and is not rounded again.
  void inherit(const std::string& value) {
    const std::optional<std::size_t> node = network_.producer(value);
    if (!node || network_.role(*node) != Role::moves || !is_plain(value)) return;
    const std::string& source = network_.graph().nodes[*node].inputs[0];
    if (is_plain(source)) ranges_[value] = {ranges_.at(source).scale, ranges_.at(source).zero};
  }

  const Network& network_;
  const Calibration& calibration_;
  const Names& in_float_;
  Network::Points points_ = network_.points(in_float_);
  double elements_ = 0;
  std::map<std::string, Range> ranges_;
};

}  // namespace

std::map<std::string, Range> choose_ranges(const Network& network, const Calibration& calibration,
                                           const Names& in_float) {
  return RangeChooser(network, calibration, in_float).choose();
}

}  // namespace faltung::quantizer
