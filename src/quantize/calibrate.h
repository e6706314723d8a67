// Measuring a float model on samples.
//
// An error in a value matters as far as it moves the results. So each value is measured together
// with its gradient g, for a random projection of Network::results, each in units of its
// own deviation. Independent errors e then add about the sum of (g e)^2 to the squared relative
// error of those outputs. That sum is what a "cost" means in this folder.
#pragma once

#include <faltung/model.h>

#include "quantize/network.h"

namespace faltung::quantizer {

using Samples = std::vector<Function::Arguments>;
/// Told of each piece of work that is done.
using Advance = std::function<void(const std::string& stage)>;

struct ValueStatistics {
  static constexpr Int kBins = 1024;

  /// For each channel, its range, which holds 0, and its sum of g^2 in a mean sample.
  std::vector<float> lowest, highest;
  std::vector<double> sensitivity;
  /// The same sum by the size of the element, in equal bins from low() to high().
  std::vector<double> histogram;
  /// In a mean sample.
  double elements = 0;
  /// If not, as after adding a mask, the rest says nothing.
  bool is_finite = true;

  double low() const { return std::ranges::min(lowest); }
  double high() const { return std::ranges::max(highest); }
};

struct LayerStatistics {
  /// A layer's terms are taken in blocks of this many, and those of two blocks as unrelated.
  Int block;
  /// (groups, blocks, block, block): the mean products of two inputs under a window.
  Tensor moments;
  /// How many windows that is from.
  Int windows = 0;
};

struct Calibration {
  /// By the value's name and the axis of its channels.
  std::map<std::pair<std::string, int>, ValueStatistics> values;
  /// In the order of the network's layers.
  std::vector<LayerStatistics> layers;
  /// False if the graph depends on data, and so has no gradients. Every value's error is then taken
  /// to matter alike, in units of its own deviation.
  bool has_gradients = true;

  /// The axis along which a value is measured as a point.
  static int axis_of(const Network& network, const std::string& value);
  const ValueStatistics& at(const Network& network, const std::string& value) const {
    return values.at({value, axis_of(network, value)});
  }
};

/// `model` is the network's. Advances twice for each sample.
Calibration calibrate(const Model::Impl& model, const Network& network, const Samples& samples,
                      const FunctionOptions& options, const Advance& advance);

}  // namespace faltung::quantizer
