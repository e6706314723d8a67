#include "preprocessing.h"

#include <algorithm>
#include <sstream>

#include "metadata.h"

namespace faltung::cli {
namespace {

/// In the order of Fit.
const std::vector<std::string>& fit_names() {
  static const std::vector<std::string> kNames = {"resize", "letterbox", "crop", "imagenet"};
  return kNames;
}

/// From "0.5,0.4,0.3" or "[640, 640]".
std::vector<double> parse_numbers(const std::string& text, const std::string& what) {
  std::string spaced = text;
  std::ranges::replace_if(
      spaced, [](char c) { return std::string_view(",[]()").find(c) != std::string_view::npos; },
      ' ');
  std::istringstream words(spaced + " ");
  std::vector<double> numbers;
  for (double number = 0; words >> number;) numbers.push_back(number);
  if (!words.eof()) fail("{} is \"{}\", but must be numbers with commas between them", what, text);
  return numbers;
}

/// What Ultralytics does for the task that its files name.
std::string kind_for_task(const std::string& task) {
  if (task == "classify") return "crop";
  return task == "detect" || task == "segment" || task == "pose" || task == "obb" ? "letterbox"
                                                                                  : "";
}

}  // namespace

Option PreprocessFlags::kind_option() {
  return {.names = "--preprocess",
          .target = &kind,
          .help =
              "How images get the input's size, which must be as in training (default: as the "
              "model says, or not at all)",
          .placeholder = "KIND",
          .choices = fit_names()};
}

Option PreprocessFlags::mean_option() {
  return {.names = "--mean",
          .target = &mean,
          .help = "Subtracted from the pixels, which run from 0 to 1",
          .placeholder = "R,G,B"};
}

Option PreprocessFlags::std_option() {
  return {.names = "--std",
          .target = &std,
          .help = "What the pixels are then divided by",
          .placeholder = "R,G,B"};
}

Preprocessing choose_preprocessing(const Model& model, const PreprocessFlags& flags,
                                   const std::string& otherwise) {
  Preprocessing result;
  result.is_asked = flags.any();
  for (const std::string& kind : {flags.kind, stored_text(model, {"faltung.preprocess"}),
                                  kind_for_task(stored_text(model, {"task"})), otherwise}) {
    if (kind.empty()) continue;
    const auto found = std::ranges::find(fit_names(), kind);
    if (found == fit_names().end())
      fail("the model's metadata asks for the preprocessing \"{}\", which is unknown", kind);
    result.fit = static_cast<Fit>(found - fit_names().begin());
    break;
  }
  const auto stored = [&](const std::string& name, const std::string& text) {
    return parse_numbers(text, fmt::format("the {} in the model's metadata", name));
  };
  // ImageNet's has numbers of its own. Another maker's keys count only once something is asked for.
  const auto statistic = [&](const std::string& given, const std::string& name) {
    if (!given.empty() || result.fit == Fit::imagenet) return parse_numbers(given, "--" + name);
    const std::string ours = "faltung." + name, theirs = "image_" + name;
    return stored(name, result.fit || result.is_asked
                            ? stored_text(model, {ours.c_str(), name.c_str(), theirs.c_str()})
                            : stored_text(model, {ours.c_str()}));
  };
  result.mean = statistic(flags.mean, "mean");
  result.std = statistic(flags.std, "std");
  if (!result.fit || result.fit == Fit::imagenet) return result;
  result.size = stored("imgsz", stored_text(model, {"imgsz"}));
  for (const double stride : stored("stride", stored_text(model, {"stride"})))
    result.stride = static_cast<Int>(std::clamp(stride, 1.0, 1024.0));
  return result;
}

}  // namespace faltung::cli
