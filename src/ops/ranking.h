// Operations that choose positions by rank.
#pragma once

#include <algorithm>

#include "graph/node.h"

namespace faltung {

/// The positions of the k largest or smallest elements, best first. Equal ones keep their order,
/// and NaN is larger than any number.
struct ArgTopK {
  int axis;
  Size k;
  bool largest;

  static std::string name() { return "top_k"; }
  std::string attributes() const {
    return text("{} {}, axis {}", k, largest ? "largest" : "smallest", axis);
  }
  Type infer(Operands in) const;
  AxisMap along(Operands in, int i) const { return i != axis ? same_axis(in, i) : AxisMap(); }
  static constexpr auto rounding = exact;
  void evaluate(const Node& node, Values in, Tensor& out) const;
};

/// Non-maximum suppression of (boxes, scores, most overlap, score threshold), all float32. boxes
/// are (N, boxes, 4), each as its lower and its upper corner, and scores are (N, classes, boxes).
/// Gives for each class the first `most` boxes that overlap no better one given, and then -1.
/// Scores that are at most the threshold are left out, so one of NaN leaves out none.
struct NonMaxSuppression {
  Int most;

  static std::string name() { return "non_max_suppression"; }
  std::string attributes() const { return text("at most {}", most); }
  Type infer(Operands in) const;
  static constexpr auto along = no_map;
  static constexpr auto rounding = exact;
  void evaluate(const Node& node, Values in, Tensor& out) const;
};

/// Whether two boxes' intersection over union is above `limit`. It is rounded to float32 first, so
/// that an overlap of 1/7 does not exceed the limit 1/7.
template <class T>
bool overlap(const T* a, const T* b, T limit) {
  const auto shared = [&](int i) {
    return double{std::min(a[i + 2], b[i + 2])} - double{std::max(a[i], b[i])};
  };
  if (!(shared(0) > 0 && shared(1) > 0)) return false;
  const auto area = [](const T* box) {
    return (double{box[2]} - double{box[0]}) * (double{box[3]} - double{box[1]});
  };
  const double both = shared(0) * shared(1);
  return static_cast<float>(both / (area(a) + area(b) - both)) > static_cast<float>(limit);
}

}  // namespace faltung
