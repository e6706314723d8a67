#include "quantize/calibrate.h"

#include <faltung/array.h>
#include <faltung/elementwise.h>
#include <faltung/grad.h>

#include <cmath>
#include <random>

#include "graph/walk.h"
#include "onnx/interpreter.h"
#include "onnx/model.h"

namespace faltung::quantizer {
namespace {

/// The moments of a block take its square in memory, and rounding it takes as much work for each
/// output. Larger blocks hardly round better.
constexpr Int kLargestBlock = 512;
/// The windows that all samples together give a layer, if they have as many.
constexpr Int kWindowsWanted = 8192;

AroundAxis around_channels(const Tensor& x, int axis) {
  const int ndim = static_cast<int>(x.shape().size());
  if (ndim <= std::max(axis, 0)) return {1, 1, x.size()};
  return around_axis(x.shape(), normalize_axis(axis, ndim));
}

/// Calls f(channel, first, count) for runs that make up x.
template <class F>
void for_each_channel_run(const Tensor& x, int axis, Int channels, const F& f) {
  const AroundAxis n = around_channels(x, axis);
  if (n.length != channels) return f(0, 0, x.size());
  for (Int run = 0; run < n.outer * n.length; ++run) f(run % n.length, run * n.inner, n.inner);
}

void widen_range(ValueStatistics& stats, const Tensor& x, int axis) {
  if (stats.lowest.empty()) stats.lowest.resize(std::max<Int>(around_channels(x, axis).length, 1));
  stats.highest.resize(stats.lowest.size());
  const std::span<const float> values = x.values<float>();
  float poison = 0;
  for_each_channel_run(x, axis, std::ssize(stats.lowest), [&](Int c, Int first, Int count) {
    float low = stats.lowest[c];
    float high = stats.highest[c];
    for (const float v : values.subspan(first, count)) {
      low = std::min(low, v);
      high = std::max(high, v);
      poison += v - v;
    }
    stats.lowest[c] = low;
    stats.highest[c] = high;
  });
  stats.is_finite &= poison == 0;
}

void add_sensitivity(ValueStatistics& stats, const Tensor& x, const Tensor& g, int axis,
                     double share) {
  stats.sensitivity.resize(stats.lowest.size());
  stats.histogram.resize(ValueStatistics::kBins);
  stats.elements += share * static_cast<double>(x.size());
  const double low = stats.low();
  const double per_bin = ValueStatistics::kBins / std::max(stats.high() - low, 1e-30);
  const float* values = x.values<float>().data();
  const float* gradients = g.values<float>().data();
  for_each_channel_run(x, axis, std::ssize(stats.lowest), [&](Int c, Int first, Int count) {
    double total = 0;
    for (Int i = first; i < first + count; ++i) {
      // Zero is always exact. A gradient that is not finite, as that of a root at 0, says nothing.
      const bool counts = values[i] != 0 && std::isfinite(gradients[i]);
      const double square = counts ? share * gradients[i] * gradients[i] : 0;
      const auto bin = static_cast<Int>((values[i] - low) * per_bin);
      stats.histogram[std::clamp<Int>(bin, 0, ValueStatistics::kBins - 1)] += square;
      total += square;
    }
    stats.sensitivity[c] += total;
  });
}

/// Adds up the products of a layer's inputs under windows at random places.
class Moments {
 public:
  Moments(const Layer& layer, Int samples, const FunctionOptions& options)
      : layer_(layer),
        blocks_(ceil_div(layer.terms(), kLargestBlock)),
        wanted_(std::clamp<Int>(kWindowsWanted / samples, 8, 1024)),
        stats_{ceil_div(layer.terms(), blocks_), {}},
        add_(adder(options)) {
    stats_.moments =
        Tensor::zeros(DType::float32, {layer.groups, blocks_, stats_.block, stats_.block});
  }

  void add(const Tensor& x) {
    if (!layer_.has_windows || x.size() == 0) return;
    const AroundAxis n = around_channels(x, layer_.axis);
    const Int all = n.outer * n.inner;
    const Int count = std::min(all, wanted_);
    Tensor windows = Tensor::zeros(DType::float32, {count, layer_.groups, blocks_, stats_.block});
    float* to = windows.mutable_values<float>().data();
    const Int inputs = n.length / layer_.groups;
    for (Int i = 0; i < count; ++i) {
      const Int place = all == count ? i : static_cast<Int>(random_() % all);
      const std::vector<std::optional<Int>> taps = taps_around(place % n.inner, x.shape());
      const float* image = x.values<float>().data() + place / n.inner * n.length * n.inner;
      for (Int group = 0; group < layer_.groups; ++group, to += blocks_ * stats_.block) {
        float* term = to;
        for (Int c = group * inputs; c < (group + 1) * inputs; ++c) {
          for (const std::optional<Int>& tap : taps) *term++ = tap ? image[c * n.inner + *tap] : 0;
        }
      }
    }
    stats_.moments = add_({stats_.moments, windows})[0];
    stats_.windows += count;
  }

  LayerStatistics finish() && {
    for (float& sum : stats_.moments.mutable_values<float>())
      sum /= static_cast<float>(std::max<Int>(stats_.windows, 1));
    return std::move(stats_);
  }

 private:
  Function adder(const FunctionOptions& options) const {
    const Expr sums = input("sums", {layer_.groups, blocks_, stats_.block, stats_.block});
    const Expr windows = input("windows", {Size::unknown(), layer_.groups, blocks_, stats_.block});
    return function(
        {sums, windows},
        {sums + matmul(windows.transpose({1, 2, 3, 0}), windows.transpose({1, 2, 0, 3}))}, options);
  }

  /// Where in a plane the taps of a window around this pixel lie. Strides do not matter here.
  std::vector<std::optional<Int>> taps_around(Int pixel, const Extents& shape) const {
    const Extents kernel(layer_.weights.shape().begin() + 2, layer_.weights.shape().end());
    std::vector<std::optional<Int>> taps;
    for_each_index(kernel, [&](const Extents& tap) {
      std::optional<Int>& at = taps.emplace_back(0);
      Int stride = 1;
      for (std::size_t axis = kernel.size(); axis-- > 0 && at; stride *= shape[axis + 2]) {
        const Int size = shape[axis + 2];
        const Int span = (kernel[axis] - 1) * layer_.dilations[axis];
        Int first = pixel / stride % size - span / 2;
        if (!layer_.is_padded) first = std::max<Int>(std::min(first, size - 1 - span), 0);
        const Int position = first + tap[axis] * layer_.dilations[axis];
        at = position >= 0 && position < size ? std::optional(*at + position * stride)
                                              : std::nullopt;
      }
    });
    return taps;
  }

  const Layer& layer_;
  Int blocks_, wanted_;
  LayerStatistics stats_;
  Function add_;
  std::mt19937_64 random_{1};
};

/// The deviation of all the elements that it has seen.
class Deviation {
 public:
  void add(const Tensor& x) {
    for (const double v : x.values<float>()) {
      sum_ += v;
      squares_ += v * v;
    }
    count_ += static_cast<double>(x.size());
  }

  /// It is at least a hundredth of their size, so that nearly constant outputs do not outweigh all.
  double value() const {
    const double square = squares_ / std::max(count_, 1.0);
    const double mean = sum_ / std::max(count_, 1.0);
    return square > 0 ? std::sqrt(std::max(square - mean * mean, 1e-4 * square)) : 1;
  }

 private:
  double sum_ = 0, squares_ = 0, count_ = 0;
};

/// The model with these values as its outputs.
Model with_outputs(Model::Impl model, const std::vector<std::string>& names) {
  model.output_names = names;
  model.outputs.clear();
  for (const std::string& name : names) model.outputs.push_back({name, DType::float32, {}});
  return Model(std::make_shared<const Model::Impl>(std::move(model)));
}

class Calibrator {
 public:
  Calibrator(const Model::Impl& model, const Network& network, const Samples& samples,
             const FunctionOptions& options, const Advance& advance)
      : network_(network),
        samples_(samples),
        options_(options),
        advance_(advance),
        model_(with_outputs(model, list_values())),
        plain_(model_.compile(options)) {}

  Calibration run() && {
    measure_values();
    for (const Function::Arguments& sample : samples_) {
      const std::vector<Tensor> results = values_and_gradients(sample);
      for (auto& [key, stats] : result_.values) {
        const std::size_t place = places_.at(key.first);
        if (stats.is_finite)
          add_sensitivity(stats, results[place], results[places_.size() + place], key.second,
                          1.0 / static_cast<double>(samples_.size()));
      }
      advance_("measuring sensitivity");
    }
    return std::move(result_);
  }

 private:
  /// Gives each value that is measured its entry and its place.
  std::vector<std::string> list_values() {
    for (const std::string& value : network_.points({}).values)
      result_.values[{value, Calibration::axis_of(network_, value)}];
    for (const Layer& layer : network_.layers()) result_.values[{layer.output, layer.axis}];
    std::vector<std::string> names;
    for (const auto& [key, unused] : result_.values) {
      if (places_.emplace(key.first, names.size()).second) names.push_back(key.first);
    }
    return names;
  }

  void measure_values() {
    const std::vector<Layer>& layers = network_.layers();
    std::vector<Moments> moments;
    for (const Layer& layer : layers) moments.emplace_back(layer, std::ssize(samples_), options_);
    deviations_.resize(places_.size());
    for (const Function::Arguments& sample : samples_) {
      const std::vector<Tensor> values = plain_(sample);
      for (auto& [key, stats] : result_.values)
        widen_range(stats, values[places_.at(key.first)], key.second);
      for (std::size_t i = 0; i < layers.size(); ++i) {
        if (!result_.at(network_, layers[i].input).is_finite ||
            !result_.values.at({layers[i].output, layers[i].axis}).is_finite)
          fail("the float model gives NaN or Inf at the layer \"{}\"", layers[i].name);
        moments[i].add(values[places_.at(layers[i].input)]);
      }
      for (const std::string& name : results_)
        deviations_[places_.at(name)].add(values[places_.at(name)]);
      advance_("measuring ranges");
    }
    for (Moments& each : moments) result_.layers.push_back(std::move(each).finish());
  }

  /// The measured values, and then their gradients.
  Function differentiated(const Function::Arguments& sample) const {
    Exprs inputs;
    for (const Model::Value& declared : model_.inputs())
      inputs.push_back(
          input(declared.name, to_shape(sample[inputs.size()].shape()), declared.dtype));
    Exprs values = model_(inputs);
    Exprs outputs;
    Exprs directions;
    for (const std::string& name : results_) {
      const Expr& y = outputs.emplace_back(values[places_.at(name)]);
      const auto terms = static_cast<double>(std::max<Int>(count(y), 1) * std::ssize(results_));
      const double unit = deviations_[places_.at(name)].value() * std::sqrt(terms);
      directions.push_back((random_.bernoulli(y.shape()) * 2 - 1) / unit);
    }
    NodeSet graph;
    for (const Expr& x : topological_order(outputs)) graph.insert(&x.node());
    const auto is_read = [&](const Expr& x) { return graph.contains(&x.node()); };
    Exprs read;
    std::ranges::copy_if(values, std::back_inserter(read), is_read);
    const Exprs gradients = vjp(outputs, read, directions);
    for (std::size_t i = 0, next = 0; i < places_.size(); ++i)
      values.push_back(is_read(values[i]) ? gradients[next++] : zeros_like(values[i]));
    return function(inputs, values, options_);
  }

  std::vector<Tensor> values_and_gradients(const Function::Arguments& sample) {
    const auto fits = [](const Expr& x, const Tensor& value) {
      return extents(x) == value.shape();
    };
    try {
      if (result_.has_gradients &&
          (!compiled_ || !std::ranges::equal(compiled_->inputs(), sample, fits)))
        compiled_ = differentiated(sample);
    } catch (const onnx::Undecided&) {
      result_.has_gradients = false;
    }
    if (result_.has_gradients) return (*compiled_)(sample);
    std::vector<Tensor> results = plain_(sample);
    for (std::size_t i = 0; i < places_.size(); ++i) {
      Deviation deviation;
      deviation.add(results[i]);
      const double gradient = 1 / (deviation.value() * std::sqrt(results[i].size() + 1));
      Tensor& gradients = results.emplace_back(Tensor::empty(DType::float32, results[i].shape()));
      std::ranges::fill(gradients.mutable_values<float>(), static_cast<float>(gradient));
    }
    return results;
  }

  const Network& network_;
  const Samples& samples_;
  const FunctionOptions& options_;
  const Advance& advance_;
  std::vector<std::string> results_ = network_.results();
  std::map<std::string, std::size_t> places_;
  Calibration result_;
  Model model_;
  Function plain_;
  std::optional<Function> compiled_;
  /// By place, but only for the results.
  std::vector<Deviation> deviations_;
  Random random_{0};
};

}  // namespace

int Calibration::axis_of(const Network& network, const std::string& value) {
  for (const std::size_t reader : network.readers(value)) {
    if (const Layer* layer = network.layer_at(reader)) return layer->axis;
  }
  const std::optional<std::size_t> producer = network.producer(value);
  const Layer* layer = producer ? network.layer_at(*producer) : nullptr;
  return layer != nullptr ? layer->axis : 1;
}

Calibration calibrate(const Model::Impl& model, const Network& network, const Samples& samples,
                      const FunctionOptions& options, const Advance& advance) {
  return Calibrator(model, network, samples, options, advance).run();
}

}  // namespace faltung::quantizer
