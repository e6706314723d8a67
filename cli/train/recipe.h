// How a run trains: its settings with the defaults filled in, and its learning rate over time.
#pragma once

#include <optional>

#include "train/dataset.h"

namespace faltung::cli {

/// What the command line asks for.
struct Wishes {
  std::optional<int> epochs, batch;
  /// Adam's steps have about this size whatever the gradients' scale, and a network whose batch
  /// norms are folded away has nothing to absorb much larger ones.
  double lr = 1e-4;
  Int seed = 0;
  bool freeze = false, no_mirror = false;
};

struct Recipe {
  Int epochs, steps_per_epoch;
  Int batch;  ///< images in a step, over all ranks
  Int share;  ///< images in a step, on one rank
  Int pass;   ///< images that go through the model at once; if fewer, gradients are accumulated
  double lr;  ///< the peak
  Int seed;
  bool freeze;  ///< whether only the head trains
  bool mirror;
  /// Whether the classes have so few images that each one that is held back is missed.
  bool has_few_images;
  /// Whether it is the first recipe, which serves only to resume its checkpoints. That starts from
  /// a random head, trains all weights at one rate, and keeps the last epoch.
  bool is_first;
  /// Whether batch norms use each batch's statistics. Otherwise they keep the file's.
  bool batch_statistics = true;

  Int steps() const { return epochs * steps_per_epoch; }
  /// The head starts near its goal, but has further to go than the layers before it.
  double head_lr() const;
  /// Rises over the first tenth of the run, and then falls along a cosine.
  double lr_at(Int step) const;
};

/// `fixed_batch` is the model's, if it cannot be freed.
Recipe make_recipe(const Wishes& wishes, const Dataset& data, Int ranks,
                   std::optional<Int> fixed_batch, bool is_first);

}  // namespace faltung::cli
