// The random values that layers start from.
#pragma once

#include <faltung/nn.h>

namespace faltung::train {

struct Weights {
  Tensor weight, bias;
};

/// A weight of this shape, whose fans count as in PyTorch, and a bias for `outputs` units.
Weights initial_weights(const Extents& shape, std::int64_t outputs, nn::Init init,
                        const std::optional<Random>& rng);

Tensor normal_values(const Extents& shape, const std::optional<Random>& rng);
/// From -bound to bound.
Tensor uniform_values(const Extents& shape, double bound, const std::optional<Random>& rng);

/// A layer's size, or an Error if it is below 1.
std::int64_t positive(std::int64_t value, const char* what);

/// The seed of a layer that draws random numbers of its own.
std::uint64_t initial_seed(const std::optional<Random>& rng);

}  // namespace faltung::train
