// faltung run
#include <faltung/io.h>
#include <faltung/model.h>

#include <cmath>
#include <filesystem>
#include <memory>

#include "command.h"
#include "input_files.h"
#include "labels.h"
#include "metadata.h"
#include "model_options.h"
#include "output_files.h"
#include "progress.h"
#include "run/answer.h"

namespace faltung::cli {
namespace {

struct RunFlags {
  ModelOptions model;
  std::vector<std::string> files;
  std::string directory;
  std::optional<int> top;
  std::string labels;
  PreprocessFlags preprocess;
  std::string task, csv, drawings;
  DetectorOptions detector;
};

/// The name of the scores of a final linear layer; empty if the model ends otherwise.
std::string logits_name(const Model& model) {
  try {
    return model.head().logits;
  } catch (const ModelError&) {
    return "";
  }
}

/// Ranks each result that holds class scores; with labels, each that has as many classes as they.
void add_rankings(std::vector<Result>& results, const std::vector<std::string>& labels,
                  const std::string& logits, const RunFlags& options) {
  bool ranked = false;
  std::string others;
  for (Result& result : results) {
    const std::optional<Int> classes = class_count(result.value);
    if (classes && (labels.empty() || *classes == std::ssize(labels))) {
      result.top =
          rank_classes(result.value, options.top.value_or(5), labels, result.name == logits);
      ranked = true;
    }
    others +=
        fmt::format("{}output \"{}\" ({}) has {}", others.empty() ? "" : " and ", result.name,
                    to_string(result.value),
                    classes ? fmt::format("{} classes", *classes) : "no rows of class scores");
  }
  if (ranked) return;
  if (labels.empty())
    fail("{}: {} does not apply{}: {}", options.model.path, options.top ? "--top" : "classifying",
         options.task.empty() && !options.top ? ", so give --task" : "", others);
  fail("{}: it has {} labels, one on each line, but {}{}",
       options.labels.empty() ? options.model.path : options.labels, labels.size(), others,
       options.task.empty() ? "; for a detector or a segmenter, give --task" : "");
}

void refuse_non_finite(const Result& output) {
  const Tensor values = output.value.astype(DType::float32);
  if (!std::ranges::all_of(values.values<float>(),
                           [](float value) { return std::isfinite(value); }))
    fail("output \"{}\" holds a NaN or an infinity", output.name);
}

/// Empty if the outputs are only to be shown.
std::string choose_task(const Model& model, const RunFlags& options, const Labels& labels) {
  if (!options.task.empty()) return options.task;
  std::string stored = stored_text(model, {"faltung.task", "task"});
  if ((stored == "detect" || stored == "segment") && !options.top) return stored;
  const bool has_classes =
      options.top || !labels.empty() || !options.csv.empty() || !options.drawings.empty();
  return has_classes ? "classify" : "";
}

class Job {
 public:
  explicit Job(const RunFlags& options)
      : options_(options),
        model_(load(options.model.path)),
        function_(model_.compile(options.model.function_options())),
        labels_(options.labels.empty() ? stored_labels(model_) : read_labels(options.labels)),
        task_(choose_task(model_, options, labels_)),
        logits_(task_ == "classify" ? logits_name(model_) : ""),
        preprocessing_(
            choose_preprocessing(model_, options.preprocess, task_ == "detect" ? "letterbox" : "")),
        detector_(options.detector) {
    preprocessing_.may_shrink = task_ != "detect" && task_ != "segment" && options.drawings.empty();
    detector_.classes = std::ssize(labels_);
    detector_.is_end_to_end =
        stored_text(model_, {"end2end"}) == "True" ||
        stored_text(model_, {"args"}).find("'nms': True") != std::string::npos;
    if (detector_.iou > 1 || detector_.confidence > 1)
      fail("--confidence and --iou must be at most 1");
  }

  const Model& model() const { return model_; }
  const Labels& labels() const { return labels_; }
  const std::string& task() const { return task_; }

  /// Fills in the outputs, and gives the picture if there is one.
  Arguments call(Answer& answer) const {
    Arguments arguments = read_arguments(answer.files, model_, preprocessing_);
    if (!options_.drawings.empty() && !arguments.picture)
      fail("{}: --draw needs an image", describe_call(options_.model.path, answer.files));
    about(describe_call(options_.model.path, answer.files), [&] {
      for (const Tensor& value : function_(arguments.values))
        answer.outputs.push_back(
            {.name = model_.outputs()[answer.outputs.size()].name, .value = value});
      if (task_ == "detect" || task_ == "segment")
        std::ranges::for_each(answer.outputs, refuse_non_finite);
    });
    return arguments;
  }

  /// Reads the outputs as the task says. Where only another maker's metadata asked for that, a
  /// model of an unknown kind still shows its outputs.
  void interpret(Answer& answer, const Arguments& arguments) {
    const bool is_needed = !options_.task.empty() || options_.top || !options_.labels.empty() ||
                           !options_.csv.empty() || !options_.drawings.empty() ||
                           model_.metadata().contains("faltung.labels");
    try {
      if (task_ == "classify") add_rankings(answer.outputs, labels_, logits_, options_);
      if (task_ == "detect" || task_ == "segment")
        answer.findings = about(describe_call(options_.model.path, answer.files),
                                [&] { return find(answer.outputs, frame_of(arguments)); });
    } catch (const Error& error) {
      if (is_needed) throw;
      if (std::exchange(task_, "") != "classify") report(error.what());
    }
  }

 private:
  /// An array stands for a picture of the input's own size.
  Frame frame_of(const Arguments& arguments) const {
    if (arguments.values.empty()) fail("the model takes no image");
    const std::string_view axes = find_layout(model_.inputs()[0]).axes;
    const bool channels_last = axes.ends_with('C');
    if (const auto& picture = arguments.picture)
      return {picture->planes.shape()[1], picture->planes.shape()[2], picture->size, picture->place,
              channels_last};
    const Extents& shape = arguments.values[0].shape();
    if (shape.size() != axes.size())
      fail("{} does not have the shape of an image", to_string(arguments.values[0]));
    const Int height = shape[axes.find('H')], width = shape[axes.find('W')];
    return {height,
            width,
            {height, width},
            place_image(height, width, height, width, Fit::resize),
            channels_last};
  }

  Findings find(const std::vector<Result>& outputs, const Frame& frame) {
    if (task_ == "detect" || has_instances(outputs)) return find_boxes(outputs, frame, detector_);
    // One label names what a binary mask finds.
    if (labels_.size() == 1) labels_.insert(labels_.begin(), "background");
    return {.mask = find_mask(outputs[0], frame, std::ssize(labels_))};
  }

  const RunFlags& options_;
  Model model_;
  Function function_;
  Labels labels_;
  std::string task_, logits_;
  Preprocessing preprocessing_;
  DetectorOptions detector_;
};

/// For each call, the paths of its outputs and then of its mask. None without -o.
std::vector<std::vector<std::string>> output_paths(const Job& job,
                                                   const std::vector<CallFiles>& calls,
                                                   const RunFlags& options) {
  if (options.directory.empty()) return std::vector<std::vector<std::string>>(calls.size());
  std::vector<std::string> names;
  for (const Model::Value& output : job.model().outputs()) names.push_back(output.name);
  names.emplace_back("mask");
  return prepare_output_files(options.directory, names, calls);
}

std::vector<std::string> drawing_paths(const std::vector<CallFiles>& calls,
                                       const RunFlags& options) {
  if (options.drawings.empty()) return {};
  std::vector<std::string> paths =
      prepare_files(options.drawings, call_names(calls), ".png", calls, "--draw");
  // Among the photos, a file of that name is no earlier drawing.
  const auto lies_there = [&](const CallFiles& files) {
    std::error_code absent;
    return !files.empty() &&
           std::filesystem::equivalent(std::filesystem::absolute(files[0]).parent_path(),
                                       options.drawings, absent);
  };
  const auto taken = std::ranges::find_if(
      paths, [](const std::string& path) { return std::filesystem::exists(path); });
  if (taken != paths.end() && std::ranges::any_of(calls, lies_there))
    fail("{}: a drawing would overwrite this picture; choose another directory for --draw", *taken);
  return paths;
}

void save_outputs(Answer& answer, const std::vector<std::string>& paths) {
  if (paths.empty()) return;
  for (std::size_t i = 0; Result & output : answer.outputs)
    save_npy(output.file = paths[i++], output.value);
  if (answer.findings.mask) save_npy(answer.mask_file = paths.back(), answer.findings.mask);
}

void check_csv(const RunFlags& options, const std::vector<CallFiles>& calls) {
  check_writable(options.csv, options.model.path);
  const auto check = [&](const std::string& read) {
    std::error_code absent;
    if (std::filesystem::equivalent(options.csv, read, absent))
      fail("{}: --csv would overwrite this input", read);
  };
  check(options.labels);
  for (const CallFiles& files : calls) std::ranges::for_each(files, check);
}

Status run(const RunFlags& options) {
  Job job(options);
  const std::vector<CallFiles> calls =
      assign_files(options.files, job.model().inputs(), {options.directory, options.drawings});
  const auto paths = output_paths(job, calls, options);
  const std::vector<std::string> drawings = drawing_paths(calls, options);
  if (!options.csv.empty()) check_csv(options, calls);

  Status status = Status::done;
  std::vector<Json> json;
  Csv csv(job.task(), options.top.value_or(1));
  Progress progress(0, std::ssize(calls));
  for (std::size_t i = 0; i < calls.size(); ++i) {
    Answer answer{calls[i]};
    Arguments arguments;
    try {
      arguments = job.call(answer);
    } catch (const Error& error) {
      // One bad photo should not cost the results of a thousand others.
      if (calls.size() == 1) throw;
      progress.clear();
      report(answer.error = error.what());
      status = Status::bad_input;
    }
    if (answer.error.empty()) {
      job.interpret(answer, arguments);
      save_outputs(answer, paths[i]);
      if (!drawings.empty() && arguments.picture)
        save_image(answer.drawing = drawings[i],
                   draw(arguments.picture->planes, answer, job.labels()));
    }

    if (!options.csv.empty()) csv.add(answer, job.labels());
    if (options.model.json) {
      json.push_back(to_json(answer, job.labels()));
    } else if (options.csv.empty() && answer.error.empty()) {
      progress.clear();
      if (calls.size() > 1) fmt::print("{}==> {} <==\n", i == 0 ? "" : "\n", calls[i][0]);
      print(answer, job.labels());
    }
    if (i + 1 < calls.size())
      progress.show(static_cast<Int>(i + 1), fmt::format("{} of {} files", i + 1, calls.size()));
  }
  progress.clear();
  if (!options.csv.empty()) save_bytes(options.csv, csv.text());
  if (options.model.json) {
    Json::object({{"model", options.model.path}, {"results", json}}).print();
  } else if (!options.csv.empty()) {
    fmt::print("saved {}\n", options.csv);
  }
  return status;
}

}  // namespace

Command run_command() {
  const auto options = std::make_shared<RunFlags>();
  return {.name = "run",
          .summary = "Run a model on images, .npy files or folders of them",
          .example = "faltung run resnet18.onnx cat.jpg --preprocess imagenet --top 5",
          .options = options->model.with({
              {.names = "FILE",
               .target = &options->files,
               .help = "[NAME=]FILE for each input. A one-input model runs on each file in turn, "
                       "and takes folders"},
              {.names = "-o,--output",
               .target = &options->directory,
               .help = "Write one .npy file for each output into this directory",
               .placeholder = "DIR"},
              {.names = "--top",
               .target = &options->top,
               .help = "Print the K best classes with their scores",
               .placeholder = "K"},
              {.names = "--labels",
               .target = &options->labels,
               .help = "Class names, one on each line (--top is then 5 by default)",
               .placeholder = "FILE"},
              options->preprocess.kind_option(),
              options->preprocess.mean_option(),
              options->preprocess.std_option(),
              {.names = "--task",
               .target = &options->task,
               .help = "How to read the outputs (default: as the model says)",
               .placeholder = "TASK",
               .choices = {"classify", "detect", "segment"}},
              {.names = "--confidence",
               .target = &options->detector.confidence,
               .help = fmt::format("A box needs a score above this (default: {})",
                                   DetectorOptions().confidence),
               .placeholder = "SCORE"},
              {.names = "--iou",
               .target = &options->detector.iou,
               .help = fmt::format("The most that two boxes of a class may overlap (default: {})",
                                   DetectorOptions().iou),
               .placeholder = "SHARE"},
              {.names = "--csv",
               .target = &options->csv,
               .help = "Write the classes, boxes or masks' areas as a table, and print less",
               .placeholder = "FILE"},
              {.names = "--draw",
               .target = &options->drawings,
               .help = "Write each picture with its labels, boxes or mask into this directory",
               .placeholder = "DIR"},
          }),
          .run = [options] { return run(*options); }};
}

}  // namespace faltung::cli
