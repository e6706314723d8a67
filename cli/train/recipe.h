// How a run trains: its settings with the defaults filled in, and its learning rate over time.
#pragma once

#include <optional>

#include "command.h"

namespace faltung::cli {

/// What the command line asks for.
struct Wishes {
  std::optional<int> epochs, batch;
  /// Adam's steps have about this size whatever the gradients' scale, and a network whose batch
  /// norms are folded away has nothing to absorb much larger ones.
  double lr = 1e-4;
  Int seed = 0;
};

struct Recipe {
  Int epochs, steps_per_epoch;
  Int batch;  ///< images in a step, over all ranks
  Int share;  ///< images in a step, on one rank
  Int pass;   ///< images that go through the model at once; if fewer, gradients are accumulated
  double lr;  ///< the peak
  Int seed;

  Int steps() const { return epochs * steps_per_epoch; }
  /// Rises over the first tenth of the run, and then falls along a cosine.
  double lr_at(Int step) const;
};

/// The recipe for this many training images. `fixed_batch` is the model's, if it cannot be freed.
Recipe make_recipe(const Wishes& wishes, Int images, Int ranks, std::optional<Int> fixed_batch);

}  // namespace faltung::cli
