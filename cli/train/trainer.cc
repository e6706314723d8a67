#include "train/trainer.h"

#include <faltung/array.h>
#include <faltung/network.h>

#include <algorithm>

#include "train/draws.h"

namespace faltung::cli {
namespace {

/// A new head's first gradients are large, and would swell Adam's second moments for the whole run.
constexpr double kClipNorm = 1;

/// The model on one pass's images.
struct Graph {
  Expr images, labels, logits, losses;
};

Graph build(const Model& model, Int pass, const Random& rng, bool training) {
  const Model::Head head = model.head();
  Graph graph;
  graph.images = input("images", to_shape(training_layout(model).batch_shape(pass)));
  graph.labels = input("labels", {pass}, DType::int64);
  // One image has no batch statistics to speak of.
  training = training && model.has_training_mode() && pass > 1;
  const ApplyOptions options{.outputs = {head.logits}, .training = training, .rng = rng};
  graph.logits = model({graph.images}, options)[0].reshape({pass, head.classes});
  graph.losses = cross_entropy(graph.logits, graph.labels);
  return graph;
}

Function compile_score(const Graph& graph, const FunctionOptions& options) {
  return function({graph.images, graph.labels}, {graph.losses, argmax(graph.logits, {.axis = 1})},
                  options);
}

optim::Params trained_parameters(const Model& model, const Recipe& recipe) {
  if (recipe.is_first) return model.parameters();
  std::map<std::string, Parameter> body = model.parameters(), head;
  for (const std::string& name : model.head().parameters) head.insert(body.extract(name));
  if (recipe.freeze) body.clear();
  return optim::Params(body).with(head, {.lr = recipe.head_lr()});
}

}  // namespace

ImageLayout training_layout(const Model& model) {
  if (model.inputs().size() != 1 || model.inputs()[0].dtype != DType::float32) {
    fail("training needs one input, of float32 images, but {}", describe(model.inputs()));
  }
  ImageLayout layout = find_layout(model.inputs()[0]);
  if (!layout.axes.starts_with('N')) {
    fail("training needs a batch axis, but {}", describe(model.inputs()));
  }
  for (const auto& [name, weights] : model.parameters()) {
    if (item_size(weights.dtype()) == 2) {
      fail("\"{}\" is {}, in which small steps are lost; export the model as float32", name,
           to_string(weights.dtype()));
    }
  }
  return layout;
}

Trainer::Trainer(const Model& model, Batches& batches, const Recipe& recipe, const Group& group,
                 const FunctionOptions& options)
    : recipe_(recipe),
      rank_(group.rank()),
      batches_(batches),
      optimizer_(trained_parameters(model, recipe), recipe.lr) {
  const Graph graph =
      build(model, recipe.pass, dropout_, recipe.batch_statistics || model.statistics().empty());
  const Expr loss = mean(graph.losses);
  const optim::UpdateOptions how{.clip_norm = kClipNorm, .group = group};
  const bool accumulates = recipe.pass < recipe.share;

  FunctionOptions with = options;
  with.updates = accumulates ? optimizer_.accumulate(loss) : optimizer_.updates(loss, how);
  training_.push_back(function({graph.images, graph.labels}, group.mean({loss}), with));
  if (!accumulates) return;
  with.updates = optimizer_.apply_accumulated(how);
  training_.push_back(function({}, {}, with));
}

double Trainer::step(Int number) {
  const Int epoch = number / recipe_.steps_per_epoch;
  const Int first = number % recipe_.steps_per_epoch * recipe_.batch + rank_ * recipe_.share;
  optimizer_.set_lr(recipe_.lr_at(number));
  // Seeded at every step, since a checkpoint gives all ranks the state of rank 0.
  const auto seed = static_cast<Int>(Draws{recipe_.seed, kDropout, rank_, number}.next());
  dropout_.state().assign(Tensor::from<Int>({seed, 0}, {2}));
  double loss = 0;
  for (Int done = 0; done < recipe_.share; done += recipe_.pass) {
    const Batch batch = batches_.training(epoch, first + done, recipe_.pass);
    loss +=
        training_[0]({batch.images, batch.labels})[0].astype(DType::float64).values<double>()[0];
  }
  if (training_.size() > 1) training_[1]({});
  return loss * recipe_.pass / recipe_.share;
}

Validator::Validator(const Model& model, const Dataset& data, const Batches& batches, Int pass,
                     const FunctionOptions& options)
    : data_(data),
      batches_(batches),
      pass_(pass),
      score_(compile_score(build(model, pass, Random(0), false), options)) {}

Score Validator::operator()() const {
  const Int images = std::ssize(data_.validation);
  Score total;
  for (Int first = 0; first < images; first += pass_) {
    const Batch batch = batches_.plain(data_.validation, first, pass_);
    const std::vector<Tensor> results = score_({batch.images, batch.labels});
    const Tensor losses = results[0].astype(DType::float64);
    for (Int row = 0; row < std::min(pass_, images - first); ++row) {
      total.loss += losses.values<double>()[row];
      total.accuracy += total.predictions.emplace_back(results[1].values<Int>()[row]) ==
                        batch.labels.values<Int>()[row];
    }
  }
  return {total.loss / images, total.accuracy / images, total.predictions};
}

}  // namespace faltung::cli
