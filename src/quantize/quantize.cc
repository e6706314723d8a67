// Model::quantize: the order of the steps, the error budget, and the report.
#include <numeric>

#include "graph/check.h"
#include "onnx/model.h"
#include "ops/interrupt.h"
#include "ops/variable.h"
#include "quantize/qdq.h"
#include "quantize/samples.h"

namespace faltung {
namespace quantizer {
namespace {

/// Unless the caller gives samples to check on, one in so many is kept back for that.
constexpr std::size_t kSamplesPerCheck = 8;

Model model_from(onnx::Graph graph, const std::string& file) {
  return Model(std::make_shared<const Model::Impl>(onnx::read_model(std::move(graph), file)));
}

onnx::Graph float_graph(const Model::Impl& model) {
  const Snapshot snapshot;
  onnx::Graph graph = onnx::graph_of(model);
  // Layers are told apart by their names.
  Names taken;
  for (onnx::Node& node : graph.nodes) node.name = onnx::claim_name(node.name, taken);
  onnx::upgrade_to_opset_13(graph);
  // Quantised weights can no longer be replaced at a call.
  std::erase_if(graph.inputs,
                [&](const auto& input) { return graph.initializers.contains(input.name); });
  graph.header.ir_version = std::max<Int>(graph.header.ir_version, 7);
  return graph;
}

/// One choice of the layers that stay in float.
struct Attempt {
  Model model;
  Function function;
  std::vector<double> errors;
  std::vector<QuantizeReport::Layer> layers;

  bool is_within(double limit) const {
    return std::ranges::all_of(errors, [&](double error) { return error <= limit; });
  }
};

class Quantizer {
 public:
  Quantizer(const Model& model, const Model::Impl& impl, const Samples& given,
            const QuantizeOptions& options)
      : model_(model),
        file_(impl.file),
        options_(options),
        network_(float_graph(impl)),
        original_(model.compile(function_options_)) {
    split(checked_samples(model, original_, given, "sample", options.sample_names));
    check_layers();
    total_ = static_cast<Int>(2 * samples_.size() + network_.layers().size() + 1);
  }

  std::pair<Model, QuantizeReport> run() {
    const Model::Impl prepared = checked_network();
    expected_ = results_on(original_, checks_);
    calibration_ = calibrate(prepared, network_, samples_, function_options_,
                             [this](const std::string& stage) { advance(stage); });
    Attempt best = attempt({options_.keep_float.begin(), options_.keep_float.end()});
    if (options_.max_error && !best.is_within(*options_.max_error)) best = within_budget(best);

    QuantizeReport report{.calibrated_on = std::ssize(samples_),
                          .checked_on = std::ssize(checks_),
                          .layers = best.layers,
                          .used_gradients = calibration_.has_gradients};
    for (std::size_t i = 0; i < best.errors.size(); ++i)
      report.outputs.push_back({model_.outputs()[i].name, best.errors[i]});
    double all = 0;
    for (const auto& [name, parameter] : model_.parameters())
      all += parameter.ndim() > 1 ? count_of(parameter) : 0;
    double in_layers = 0;
    for (const QuantizeReport::Layer& layer : best.layers) {
      in_layers += static_cast<double>(layer.weights);
      report.share_in_8_bits += layer.is_quantized ? static_cast<double>(layer.weights) : 0;
    }
    report.share_in_8_bits /= std::max(all, in_layers);
    const auto [before, after] = time_both(original_, best.function, samples_[0]);
    report.float_seconds = before;
    report.seconds = after;
    done_ = total_;
    if (options_.progress) options_.progress(done_, total_, "done");
    return {best.model, report};
  }

 private:
  static double count_of(const Expr& x) {
    return static_cast<double>(element_count(x.shape()).value());
  }

  void split(const Samples& all) {
    if (all.empty()) fail("there are no samples to calibrate on");
    checks_ = checked_samples(model_, original_, options_.validation, "validation sample");
    const bool keeps_back = checks_.empty() && all.size() > 1;
    const std::size_t period = std::min(kSamplesPerCheck, all.size());
    for (std::size_t i = 0; i < all.size(); ++i)
      (keeps_back && i % period == period - 1 ? checks_ : samples_).push_back(all[i]);
    if (options_.max_error && !(*options_.max_error > 0))
      fail("max_error is {}, but must be positive", *options_.max_error);
    if (options_.max_error && checks_.empty())
      fail("max_error needs a second sample to measure the error on");
  }

  void check_layers() const {
    const std::vector<Layer>& layers = network_.layers();
    if (layers.empty())
      fail<ModelError>("it has no Conv, ConvTranspose, Gemm or MatMul with stored float32 weights");
    for (const Layer& layer : layers) {
      const auto is_finite = [](float w) { return std::isfinite(w); };
      if (!std::ranges::all_of(layer.weights.values<float>(), is_finite) ||
          (layer.bias && !std::ranges::all_of(layer.bias.values<float>(), is_finite)))
        fail<ModelError>("the weights of \"{}\" hold NaN or Inf", layer.name);
    }
    for (const std::string& name : options_.keep_float) {
      if (std::ranges::count(layers, name, &Layer::name) > 0) continue;
      fail("there is no layer \"{}\" to keep in float; the first is \"{}\" and the last \"{}\"",
           name, layers.front().name, layers.back().name);
    }
  }

  /// A few old operators have no equal at opset 13.
  Model::Impl checked_network() const {
    const Model::Impl impl =
        in_context("rewriting it for opset 13, which a scale for each channel needs",
                   [&] { return onnx::read_model(network_.graph(), file_); });
    const Model prepared(std::make_shared<const Model::Impl>(impl));
    const Samples first = {samples_[0]};
    const std::vector<double> errors = relative_errors(
        results_on(prepared.compile(function_options_), first), results_on(original_, first));
    if (std::ranges::any_of(errors, [](double error) { return error > 1e-2; }))
      fail<ModelError>(
          "its results change at opset 13 or with its batch norms folded; export it again with "
          "opset 13 or later");
    return impl;
  }

  void advance(const std::string& stage) {
    check_interrupt();
    done_ = std::min(done_ + 1, total_ - 1);
    if (options_.progress) options_.progress(done_, total_, stage);
  }

  const RoundedWeights& rounded(std::size_t i, const Range& input) {
    auto& [range, weights] = rounded_[i];
    if (!weights.values || range.scale != input.scale || range.factors != input.factors) {
      range = input;
      weights = round_weights(network_.layers()[i], calibration_.layers[i], input,
                              options_.reduce_range ? 63 : 127);
      advance("rounding weights");
    }
    return weights;
  }

  /// Each value's cost goes to the first layer that reads it, or else to the last before it.
  std::map<std::size_t, double> costs_by_layer(
      const std::map<std::string, Range>& ranges,
      const std::map<std::size_t, RoundedWeights>& weights) const {
    std::map<std::size_t, double> costs;
    for (const auto& [node, rounded] : weights) {
      const Layer& layer = *network_.layer_at(node);
      const std::vector<double>& sensitivity =
          calibration_.values.at({layer.output, layer.axis}).sensitivity;
      // A transposed convolution's errors are not known.
      costs[node] = layer.has_windows ? std::inner_product(sensitivity.begin(), sensitivity.end(),
                                                           rounded.errors.begin(), 0.0)
                                      : 0;
    }
    for (const auto& [value, range] : ranges) {
      const std::vector<std::size_t>& readers = network_.readers(value);
      const auto reader =
          std::ranges::find_if(readers, [&](std::size_t node) { return costs.contains(node); });
      const auto after = costs.upper_bound(network_.producer(value).value_or(0));
      (reader != readers.end()  ? costs.find(*reader)
       : after != costs.begin() ? std::prev(after)
                                : after)
          ->second += range.cost;
    }
    return costs;
  }

  Attempt attempt(const Names& in_float) {
    const std::vector<Layer>& layers = network_.layers();
    const std::map<std::string, Range> ranges = choose_ranges(network_, calibration_, in_float);
    std::map<std::size_t, RoundedWeights> weights;
    for (std::size_t i = 0; i < layers.size(); ++i) {
      if (!in_float.contains(layers[i].name))
        weights[layers[i].node] = rounded(i, ranges.at(layers[i].input));
    }
    const Model model = model_from(to_qdq(network_, ranges, weights), file_);
    Attempt result{model, model.compile(function_options_), {}, {}};
    result.errors = relative_errors(results_on(result.function, checks_), expected_);
    std::map<std::size_t, double> costs = costs_by_layer(ranges, weights);
    for (const Layer& layer : layers)
      result.layers.push_back({layer.name, layer.weights.size(), weights.contains(layer.node),
                               std::sqrt(costs[layer.node])});
    std::ranges::stable_sort(result.layers, std::greater{}, &QuantizeReport::Layer::error);
    return result;
  }

  /// Keeps as few of the costliest layers in float as it takes, by bisection.
  Attempt within_budget(const Attempt& first) {
    const auto keeping = [&](std::size_t count) {
      advance(text("trying {} more layers in float", count));
      Names in_float(options_.keep_float.begin(), options_.keep_float.end());
      for (std::size_t i = 0; i < count; ++i) in_float.insert(first.layers[i].name);
      return attempt(in_float);
    };
    std::optional<Attempt> best;
    std::size_t too_few = 0;
    for (std::size_t enough = first.layers.size(); enough - too_few > 1;) {
      const std::size_t count = (too_few + enough) / 2;
      Attempt tried = keeping(count);
      const bool fits = tried.is_within(*options_.max_error) &&
                        std::ranges::any_of(tried.layers, &QuantizeReport::Layer::is_quantized);
      (tried.is_within(*options_.max_error) ? enough : too_few) = count;
      if (fits) best = std::move(tried);
    }
    if (!best)
      fail(
          "no layer can have 8 bits within a max_error of {}; with all of them the error is {:.3g}",
          *options_.max_error, std::ranges::max(first.errors));
    return *best;
  }

  const Model& model_;
  std::string file_;
  const QuantizeOptions& options_;
  FunctionOptions function_options_{.threads = options_.threads};
  Network network_;
  Function original_;
  Samples samples_, checks_, expected_;
  Calibration calibration_;
  std::map<std::size_t, std::pair<Range, RoundedWeights>> rounded_;
  Int done_ = 0, total_ = 0;
};

}  // namespace
}  // namespace quantizer

Model Model::quantize(const std::vector<Function::Arguments>& samples,
                      const QuantizeOptions& options) const {
  return in_context("quantize", [&] {
    if (is_quantized()) fail<ModelError>("{} is quantised already", impl_->file);
    auto [model, report] = quantizer::Quantizer(*this, *impl_, samples, options).run();
    Impl result = *model.impl_;
    result.quantize_report = std::move(report);
    return Model(std::make_shared<const Impl>(std::move(result)));
  });
}

const std::optional<QuantizeReport>& Model::quantize_report() const {
  return impl_->quantize_report;
}

std::string to_string(const QuantizeReport& report) {
  constexpr std::size_t kLayersShown = 5;
  const auto quantized = std::ranges::count_if(report.layers, &QuantizeReport::Layer::is_quantized);
  std::string result =
      text("8 bits   {} of {} layers, {:.1f}% of the weights, calibrated on {} sample{}\n",
           quantized, report.layers.size(), 100 * report.share_in_8_bits, report.calibrated_on,
           report.calibrated_on == 1 ? "" : "s");
  for (const QuantizeReport::Output& output : report.outputs) {
    result += text("error    {:.2f}% in output \"{}\", on {} other sample{}\n", 100 * output.error,
                   output.name, report.checked_on, report.checked_on == 1 ? "" : "s");
  }
  if (report.checked_on == 0) result += "error    not measured, since there was only one sample\n";
  constexpr double kLargeError = 0.15;
  if (std::ranges::any_of(report.outputs,
                          [](const auto& output) { return !(output.error <= kLargeError); }))
    result += "note     that is much; more typical samples or a maximum error would lower it\n";
  if (!report.used_gradients)
    result +=
        "note     its graph depends on data, so the scales and costs are found without gradients\n";
  result +=
      text("speed    {:.3g} ms against {:.3g} ms in float, {:.2f} times as fast\n",
           report.seconds * 1e3, report.float_seconds * 1e3, report.float_seconds / report.seconds);
  result += "The layers that cost most, with the error that each is estimated to cause alone:\n";
  for (std::size_t i = 0; i < std::min<std::size_t>(kLayersShown, quantized); ++i)
    result += text("  {:5.2f}%  {}\n", 100 * report.layers[i].error, report.layers[i].name);
  for (const QuantizeReport::Layer& layer : report.layers)
    result += layer.is_quantized ? "" : text("in float {}\n", layer.name);
  return result;
}

}  // namespace faltung
