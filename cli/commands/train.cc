// faltung train
#include <faltung/group.h>
#include <faltung/model.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <memory>

#include "command.h"
#include "json.h"
#include "metadata.h"
#include "model_options.h"
#include "output_files.h"
#include "progress.h"
#include "train/fine_tuning.h"
#include "train/verdict.h"

namespace faltung::cli {
namespace {

namespace fs = std::filesystem;

/// The most work that a kill can cost, where epochs are long.
constexpr auto kCheckpointInterval = std::chrono::minutes(1);

struct TrainFlags {
  ModelOptions model;
  std::string data;
  std::string output;
  Wishes wishes;
  bool resume = false;
};

/// The thread count is not among these, since it changes no bit.
std::map<std::string, std::string> settings(const TrainFlags& options, const Recipe& recipe,
                                            const Dataset& data, const Group& group) {
  return {{"model", std::to_string(digest_file(options.model.path))},
          {"data set", std::to_string(data.digest)},
          {"number of ranks", std::to_string(group.size())},
          {"--epochs", std::to_string(recipe.epochs)},
          {"--batch", std::to_string(recipe.batch)},
          {"--lr", fmt::format("{}", recipe.lr)},
          {"--seed", std::to_string(recipe.seed)},
          {"--freeze", recipe.freeze ? "on" : "off"},
          {"--no-mirror", recipe.mirror ? "off" : "on"},
          {"--math", options.model.math},
          {"--device", options.model.device}};
}

/// Ranks that read different files would train nonsense together, or wait for each other for ever.
void check_ranks_agree(const Group& group, const Checkpoint& checkpoint, Int steps) {
  std::string text = std::to_string(steps);
  for (const auto& [key, value] : checkpoint.settings) text += " " + value;
  const double own = static_cast<std::uint32_t>(std::hash<std::string>()(text));
  const Expr x = input("digest", {}, DType::float64);
  const Tensor all =
      function({x}, group.mean({x}), {.threads = 1})({Tensor::from<double>({own}, {})})[0];
  if (std::abs(all.values<double>()[0] - own) > 0.01) {
    fail("the ranks do not all see the same model, data set, options and checkpoint");
  }
}

/// Each class with its number of images, or of many classes only the smallest and the largest.
void print_classes(const Dataset& data) {
  constexpr std::size_t kMostListed = 20;
  std::vector<Int> counts(data.labels.size());
  for (const Example& example : data.training) ++counts[example.label];
  for (const Example& example : data.validation) ++counts[example.label];
  const auto print = [&](std::size_t label, std::string_view remark) {
    fmt::print("  {}: {} images{}\n", data.labels[label], counts[label], remark);
  };
  if (counts.size() <= kMostListed) {
    for (std::size_t label = 0; label < counts.size(); ++label) print(label, "");
    return;
  }
  const auto [fewest, most] = std::ranges::minmax_element(counts);
  print(fewest - counts.begin(), ", the fewest");
  print(most - counts.begin(), ", the most");
}

void print_plan(const Model& model, const Dataset& data, const Recipe& recipe, bool new_head,
                const Group& group) {
  fmt::print("{} classes, {} head; {} images to train on, {} to validate\n", data.labels.size(),
             new_head ? "a new" : "the model's own", data.training.size(), data.validation.size());
  print_classes(data);
  fmt::print("{}epochs {}, batch {}",
             recipe.freeze ? "only the head trains\n" : model.training_summary(), recipe.epochs,
             recipe.batch);
  if (group.size() > 1) fmt::print(" over {} ranks", group.size());
  if (recipe.pass < recipe.share) fmt::print(", accumulated {} at a time", recipe.pass);
  fmt::print(", learning rate {}\n", recipe.lr);
  std::fflush(stdout);
}

void check_finite(double loss, Int step, const TrainFlags& options) {
  if (std::isfinite(loss)) return;
  fail("{}: the loss is {} at step {}, so no model was saved; try a lower --lr than {}",
       options.model.path, loss, step, options.wishes.lr);
}

/// Rank 0's steps, between which it validates, prints and writes checkpoints.
void lead(Trainer& trainer, FineTuning& tuning, Journal& journal, const Checkpoint& checkpoint,
          const Recipe& recipe, const TrainFlags& options) {
  Progress progress(journal.steps, recipe.steps());
  Clock::time_point saved = Clock::now();
  while (journal.steps < recipe.steps()) {
    const Int steps_of_epoch = journal.steps % recipe.steps_per_epoch + 1;
    journal.loss += trainer.step(journal.steps++);
    check_finite(journal.loss, journal.steps, options);
    const double loss = journal.loss / steps_of_epoch;
    const std::string status =
        fmt::format("epoch {}/{}: loss {:.4f}", journal.epochs.size() + 1, recipe.epochs, loss);
    progress.show(journal.steps, status);

    const bool ends_epoch = steps_of_epoch == recipe.steps_per_epoch;
    if (ends_epoch) {
      journal.epochs.push_back({loss, tuning.validate()});
      journal.loss = 0;
      check_finite(journal.epochs.back().validation.loss, journal.steps, options);
      tuning.keep_if_best(journal);
    }
    if (ends_epoch || Clock::now() - saved > kCheckpointInterval) {
      checkpoint.save(journal);
      saved = Clock::now();
    }
    if (ends_epoch && !options.model.json) {
      const Score& score = journal.epochs.back().validation;
      progress.clear();
      fmt::print("{}, validation loss {:.4f}, validation accuracy {:.1f}%, {}\n", status,
                 score.loss, 100 * score.accuracy, progress.time_left(journal.steps));
      std::fflush(stdout);
    }
  }
}

Json to_json(const TrainFlags& options, const Dataset& data, const Recipe& recipe, bool new_head,
             const Journal& journal, const FineTuning::Ending& ending, const Verdict& verdict) {
  std::vector<Json> epochs;
  for (const auto& [loss, validation] : journal.epochs) {
    epochs.push_back(Json::object({{"loss", loss},
                                   {"validation_loss", validation.loss},
                                   {"validation_accuracy", validation.accuracy}}));
  }
  Json::Fields fields = {{"model", options.model.path},
                         {"output", options.output},
                         {"labels", data.labels},
                         {"new_head", new_head},
                         {"training_images", data.training.size()},
                         {"validation_images", data.validation.size()},
                         {"skipped_files", data.skipped},
                         {"batch", recipe.batch},
                         {"lr", recipe.lr},
                         {"seed", recipe.seed},
                         {"epochs", epochs},
                         {"best_epoch", ending.epoch},
                         {"refitted", ending.is_refitted}};
  std::ranges::copy(verdict.fields(), std::back_inserter(fields));
  return Json::object(fields);
}

void print_ending(const FineTuning::Ending& ending, const Verdict& verdict) {
  if (ending.epoch == 0) {
    fmt::print("no epoch did better than the start, so only the head may have changed\n");
  } else {
    fmt::print("keeping epoch {}, the best\n", ending.epoch);
  }
  verdict.print();
  if (ending.is_refitted)
    fmt::print("with so few images, the head was then fitted to all of them\n");
}

Status train(const TrainFlags& options) {
  const Group group = started_by_mpirun() ? mpi_world() : Group();
  const bool leads = group.rank() == 0;
  const std::string& source = options.model.path;
  const std::string checkpoint_path = options.output + ".checkpoint";

  // The quick checks come before the pass over every image.
  Model model = load(source);
  const ImageLayout layout = about(source, [&] { return training_layout(model); });
  const Int old_classes = about(source, [&] { return model.head().classes; });
  const int threads = model.compile(options.model.function_options()).threads();
  if (leads) {
    check_writable(options.output, source);
    check_writable(checkpoint_path, source);
  }
  if (options.resume && !fs::exists(checkpoint_path)) {
    fail(
        "{}: there is no checkpoint, so the run has finished or has not begun; leave out --resume "
        "to start afresh",
        checkpoint_path);
  }

  Beginning beginning = options.resume ? read_beginning(checkpoint_path) : Beginning();
  const Dataset data =
      read_dataset(options.data, options.wishes.seed, threads,
                   beginning.is_first_recipe ? Formats::jpeg_and_png : Formats::all);
  const std::vector<std::string> old_labels = stored_labels(model);
  const bool new_head =
      old_classes != std::ssize(data.labels) || (!old_labels.empty() && old_labels != data.labels);
  if (new_head) model = model.with_head(std::ssize(data.labels), options.wishes.seed);
  const std::optional<Int> fixed_batch = model.takes_any_batch() ? std::nullopt : layout.size('N');
  // `faltung run` gives the saved model one image at a time.
  if (!fixed_batch && layout.size('N').value_or(1) != 1) model = model.with_free_batch();
  Recipe recipe =
      make_recipe(options.wishes, data, group.size(), fixed_batch, beginning.is_first_recipe);
  recipe.batch_statistics = beginning.batch_statistics;
  const FunctionOptions how = options.model.function_options();
  Batches batches(data, training_layout(model), recipe, threads);
  FineTuning tuning =
      about(source, [&] { return FineTuning(model, data, batches, recipe, fixed_batch, how); });
  Journal journal;
  if (!options.resume) journal.start = about(source, [&] { return tuning.start(new_head); });
  beginning.batch_statistics = recipe.batch_statistics;
  Trainer trainer = about(source, [&] { return Trainer(model, batches, recipe, group, how); });
  Checkpoint checkpoint{checkpoint_path, settings(options, recipe, data, group),
                        trainer.functions(), beginning};
  std::ranges::copy(tuning.functions(), std::back_inserter(checkpoint.functions));
  if (options.resume) journal = checkpoint.load();
  if (group.size() > 1) check_ranks_agree(group, checkpoint, journal.steps);

  if (!leads) {
    while (journal.steps < recipe.steps()) trainer.step(journal.steps++);
    return Status::done;
  }
  for (const std::string& note : data.notes) report(note);
  if (choose_preprocessing(model, {}).fit.value_or(Fit::imagenet) != Fit::imagenet)
    report("the model names another preprocessing, but is trained and saved with ImageNet's");
  if (recipe.pass == 1 && model.has_training_mode()) {
    report(
        "one image at a time has no batch statistics, so batch norm and dropout run as in "
        "inference");
  }
  if (options.resume) {
    report(fmt::format("resuming after step {} of {}", journal.steps, recipe.steps()));
  } else if (fs::exists(checkpoint_path)) {
    report(checkpoint_path +
           ": starting afresh will replace this; --resume would continue from it");
  }
  if (!options.model.json) {
    print_plan(model, data, recipe, new_head, group);
    if (!recipe.is_first)
      fmt::print("start: validation accuracy {:.1f}%\n", 100 * journal.start.accuracy);
  }
  lead(trainer, tuning, journal, checkpoint, recipe, options);
  const FineTuning::Ending ending = tuning.finish(journal, new_head);
  model.save(options.output, {.metadata = classifier_metadata(model, data.labels)});
  fs::remove(checkpoint_path);

  const Verdict verdict(data, ending.score.predictions);
  if (options.model.json) {
    to_json(options, data, recipe, new_head, journal, ending, verdict).print();
  } else {
    print_ending(ending, verdict);
    fmt::print("saved {}\n", options.output);
  }
  for (const std::string& warning : verdict.warnings()) report(warning);
  return Status::done;
}

}  // namespace

Command train_command() {
  const auto options = std::make_shared<TrainFlags>();
  return {
      .name = "train",
      .summary = "Fine-tune a classifier on one folder of images for each class",
      .example = "faltung train resnet18.onnx --data pets -o pets.onnx",
      .options = options->model.with({
          {.names = "--data",
           .target = &options->data,
           .help =
               "Holds a folder of images for each class, or such folders to train and to validate",
           .placeholder = "DIR",
           .required = true},
          {.names = "-o,--output",
           .target = &options->output,
           .help = "The trained model, with its labels and preprocessing",
           .placeholder = "OUT.onnx",
           .required = true},
          {.names = "--epochs",
           .target = &options->wishes.epochs,
           .help = "Passes over the images (default: from 3 for many images to 10 for fewer)",
           .placeholder = "N"},
          {.names = "--lr",
           .target = &options->wishes.lr,
           .help = fmt::format("Adam's peak learning rate (default: {})", Wishes().lr),
           .placeholder = "RATE"},
          {.names = "--batch",
           .target = &options->wishes.batch,
           .help = "Images in each step, over all ranks (default: 32)",
           .placeholder = "N"},
          {.names = "--seed",
           .target = &options->wishes.seed,
           .help = "Decides the split, the order, the crops and dropout (default: 0)",
           .placeholder = "N"},
          {.names = "--freeze",
           .target = &options->wishes.freeze,
           .help = "Train only the last layer, which is about three times as fast"},
          {.names = "--no-mirror",
           .target = &options->wishes.no_mirror,
           .help = "Do not mirror images, as for text or for left and right"},
          {.names = "--resume",
           .target = &options->resume,
           .help = "Continue an interrupted run from OUT.onnx.checkpoint"},
      }),
      .run = [options] { return train(*options); }};
}

}  // namespace faltung::cli
