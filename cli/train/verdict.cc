#include "train/verdict.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

namespace faltung::cli {
namespace {

/// With fewer, the accuracy is uncertain by more than 10 points.
constexpr Int kEnoughImages = 50;
constexpr Int kMostRows = 20;

/// Wilson's interval, which holds the true accuracy 95 times in 100.
std::pair<double, double> likely_range(Int right, Int images) {
  constexpr double kZ = 1.96;
  const double centre = right + kZ * kZ / 2;
  const double reach = kZ * std::sqrt(1.0 * right * (images - right) / images + kZ * kZ / 4);
  return {std::max(centre - reach, 0.0) / (images + kZ * kZ),
          (centre + reach) / (images + kZ * kZ)};
}

}  // namespace

Verdict::Verdict(const Dataset& data, const std::vector<Int>& predictions)
    : labels_(data.labels),
      counts_(labels_.size(), std::vector<Int>(labels_.size())),
      images_(std::ssize(predictions)) {
  for (Int i = 0; i < images_; ++i) {
    ++counts_[data.validation[i].label][predictions[i]];
    right_ += data.validation[i].label == predictions[i] ? 1 : 0;
  }
}

Int Verdict::images_of(Int label) const {
  return std::reduce(counts_[label].begin(), counts_[label].end());
}

bool Verdict::has_learnt() const {
  // What guesses would score that name each class as often as the model does.
  double by_chance = 0;
  for (Int label = 0; label < std::ssize(labels_); ++label) {
    for (const std::vector<Int>& row : counts_)
      by_chance += 1.0 * row[label] * images_of(label) / images_ / images_;
  }
  // Few images can prove nothing, so halfway to perfect will do. Otherwise it must be well beyond
  // luck, as the best of several epochs was kept.
  constexpr double kDeviations = 2.6;
  const double lead = 1.0 * right_ / images_ - by_chance;
  return right_ == images_ ||
         lead > std::min((1 - by_chance) / 2,
                         kDeviations * std::sqrt(by_chance * (1 - by_chance) / images_));
}

void Verdict::print_matrix() const {
  fmt::print("by class, and how often it was taken for each:\n  {:>2} {:>8} ", "", "accuracy");
  for (std::size_t column = 0; column < labels_.size(); ++column) fmt::print(" {:4}", column);
  fmt::print("  (confusion matrix)\n");
  for (Int label = 0; label < std::ssize(labels_); ++label) {
    const Int images = images_of(label);
    fmt::print("  {:2} {:>8} ", label,
               images == 0 ? "-" : fmt::format("{:.1f}%", 100.0 * counts_[label][label] / images));
    for (const Int count : counts_[label]) fmt::print(" {:4}", count);
    fmt::print("  {}\n", labels_[label]);
  }
}

void Verdict::print_confusions() const {
  std::multimap<double, Int> worst_first;
  for (Int label = 0; label < std::ssize(labels_); ++label) {
    if (counts_[label][label] < images_of(label))
      worst_first.emplace(1.0 * counts_[label][label] / images_of(label), label);
  }
  fmt::print("classes with mistakes: {}; --json gives the whole confusion matrix\n",
             worst_first.size());
  for (Int shown = 0; const auto& [accuracy, label] : worst_first) {
    if (shown++ == kMostRows) break;
    std::vector<Int> mistakes = counts_[label];
    mistakes[label] = 0;
    fmt::print("  {:5.1f}%  {}, most often taken for {}\n", 100 * accuracy, labels_[label],
               labels_[std::ranges::max_element(mistakes) - mistakes.begin()]);
  }
}

void Verdict::print() const {
  fmt::print("validation accuracy {:.1f}%: {} of {} images\n", 100.0 * right_ / images_, right_,
             images_);
  if (std::ssize(labels_) <= kMostRows) {
    print_matrix();
  } else {
    print_confusions();
  }
}

std::vector<std::string> Verdict::warnings() const {
  std::vector<std::string> result;
  if (!has_learnt()) {
    result.push_back(fmt::format(
        "the model has not learnt these classes{}: its validation accuracy is no better than "
        "guessing could be; try more images, more --epochs or a higher --lr",
        images_ < kEnoughImages ? ", as far as the validation images show" : ""));
  }
  if (images_ < kEnoughImages) {
    const auto [least, most] = likely_range(right_, images_);
    result.push_back(
        fmt::format("the validation set is too small to tell: with {} images, the true accuracy "
                    "may be anywhere from {:.0f}% to {:.0f}%",
                    images_, 100 * least, 100 * most));
  }
  return result;
}

Json::Fields Verdict::fields() const {
  std::vector<Json> classes;
  classes.reserve(labels_.size());
  for (Int label = 0; label < std::ssize(labels_); ++label) {
    classes.push_back(Json::object({{"label", labels_[label]},
                                    {"images", images_of(label)},
                                    {"accuracy", 1.0 * counts_[label][label] / images_of(label)}}));
  }
  return {{"validation_accuracy", 1.0 * right_ / images_},
          {"classes", classes},
          {"confusion_matrix", counts_},
          {"learnt", has_learnt()},
          {"warnings", warnings()}};
}

}  // namespace faltung::cli
