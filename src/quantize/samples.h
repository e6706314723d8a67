// The user's samples, and comparing models on them.
#pragma once

#include "quantize/calibrate.h"

namespace faltung::quantizer {

/// The samples as arguments of the model, on the host. A missing batch axis is added, and a batch
/// is split. An Error names the first that holds NaN or Inf, or does not
/// fit.
Samples checked_samples(const Model& model, const Function& compiled, const Samples& given,
                        const std::string& kind, std::span<const std::string> names = {});

/// A compiled model's results for each sample.
Samples results_on(const Function& function, const Samples& samples);

/// For each output, the norm of the differences over that of the expected results. For integers it
/// is the share of the elements that differ, and a result of another shape counts as all wrong.
std::vector<double> relative_errors(const Samples& actual, const Samples& expected);

/// The median seconds of a call of each function, from calls that take turns.
std::array<double, 2> time_both(const Function& first, const Function& second,
                                const Function::Arguments& arguments);

}  // namespace faltung::quantizer
