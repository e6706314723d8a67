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

/// The seed of a layer that draws random numbers of its own.
std::uint64_t initial_seed(const std::optional<Random>& rng);

}  // namespace faltung::train
