// Detectors' outputs, in the layouts that Ultralytics exports.
#include <faltung/function.h>
#include <faltung/network.h>

#include <algorithm>
#include <cmath>

#include "run/findings.h"

namespace faltung::cli {
namespace {

/// A row for each candidate: four coordinates, then scores, then any mask coefficients.
struct Table {
  enum class Kind : std::uint8_t {
    scores,      ///< centre and size, and a score for each class
    objectness,  ///< the same, with a common factor before the scores, as in YOLOv5
    decided,     ///< corners, a score and a class, with the overlaps already removed
  };
  Tensor values;
  Kind kind;
  bool is_transposed;  ///< whether each candidate is a column
  Int coefficients;

  Int rows() const { return values.shape()[is_transposed ? 2 : 1]; }
  Int columns() const { return values.shape()[is_transposed ? 1 : 2]; }
  float at(Int row, Int column) const {
    return values.values<float>()[is_transposed ? column * rows() + row : row * columns() + column];
  }
};

const Result* with_rank(const std::vector<Result>& outputs, std::size_t rank) {
  const auto found = std::ranges::find_if(outputs, [&](const Result& each) {
    return each.value.shape().size() == rank && each.value.shape()[0] == 1 &&
           is_float(each.value.dtype());
  });
  return found == outputs.end() ? nullptr : &*found;
}

Table find_table(const Result& output, Int coefficients, const DetectorOptions& options) {
  // No detector has this many classes and so few candidates.
  constexpr Int kManyRows = 100;
  using enum Table::Kind;
  Table table{output.value.astype(DType::float32), decided, false, coefficients};
  const Int rows = table.rows(), across = table.columns() - coefficients,
            down = rows - coefficients;
  const Int classes = options.classes;
  const bool may_be_columns =
      classes > 0 ? down == 4 + classes : down > 4 && (rows < kManyRows || rows < table.columns());
  if (may_be_columns && !options.is_end_to_end) return {table.values, scores, true, coefficients};

  bool has_class_ids = across == 6;
  for (Int row = 0; has_class_ids && row < rows; ++row)
    has_class_ids = table.at(row, 5) == std::floor(table.at(row, 5));
  if (has_class_ids) return table;
  if (classes > 0 && !options.is_end_to_end && (across == 4 + classes || across == 5 + classes))
    return {table.values, across == 4 + classes ? scores : objectness, false, coefficients};
  fail("output \"{}\" ({}) is not in a layout of boxes that Faltung knows{}", output.name,
       to_string(output.value),
       classes > 0 ? fmt::format(" for {} classes", classes)
                   : "; --labels would tell the number of classes");
}

/// In the input's pixels.
Box read_box(const Table& table, Int row) {
  const auto at = [&](Int column) { return double{table.at(row, column)}; };
  if (table.kind == Table::Kind::decided)
    return {std::llround(at(5)), at(4), {at(0), at(1), at(2), at(3)}};
  const Int first = table.kind == Table::Kind::objectness ? 5 : 4;
  Int best = first;
  for (Int column = first; column < table.columns() - table.coefficients; ++column) {
    if (at(column) > at(best) || std::isnan(at(column))) best = column;
  }
  return {best - first,
          at(best) * (first == 5 ? at(4) : 1),
          {at(0) - at(2) / 2, at(1) - at(3) / 2, at(0) + at(2) / 2, at(1) + at(3) / 2}};
}

/// The positions of the boxes that no better one of their class overlaps, best first.
std::vector<Int> survivors(const std::vector<Box>& boxes, double iou) {
  if (boxes.empty()) return {};
  std::vector<double> corners, scores;
  std::vector<Int> classes;
  for (const Box& box : boxes) {
    corners.insert(corners.end(), box.corners.begin(), box.corners.end());
    scores.push_back(box.score);
    classes.push_back(box.index);
  }
  const Int n = std::ssize(boxes);
  const Expr kept = non_max_suppression(
      constant(Tensor::from(corners, {n, 4})), constant(Tensor::from(scores, {n})),
      {.iou_threshold = iou, .classes = constant(Tensor::from(classes, {n}))});
  const Tensor positions = function({}, {kept}, {.threads = 1})({})[0];
  return {positions.values<Int>().begin(), std::ranges::find(positions.values<Int>(), -1)};
}

Box in_picture(Box box, const Frame& frame) {
  const auto back = [](double position, Int start, Int scaled, Int size) {
    return std::clamp((position - start) * size / scaled, 0.0, 1.0 * size);
  };
  for (const int i : {0, 2}) {
    box.corners[i] = back(box.corners[i], frame.place.left, frame.place.width, frame.width);
    box.corners[i + 1] =
        back(box.corners[i + 1], frame.place.top, frame.place.height, frame.height);
  }
  return box;
}

/// The prototypes, weighted by a candidate's coefficients.
Tensor instance_logits(const Table& table, Int row, const Tensor& prototypes) {
  Tensor logits = Tensor::zeros(DType::float32, {prototypes.shape()[2], prototypes.shape()[3]});
  const float* next = prototypes.values<float>().data();
  for (Int column = table.columns() - table.coefficients; column < table.columns(); ++column) {
    const float weight = table.at(row, column);
    for (float& sum : logits.mutable_values<float>()) sum += weight * *next++;
  }
  return logits;
}

}  // namespace

bool has_instances(const std::vector<Result>& outputs) {
  return outputs.size() == 2 && with_rank(outputs, 3) != nullptr &&
         with_rank(outputs, 4) != nullptr;
}

Findings find_boxes(const std::vector<Result>& outputs, const Frame& frame,
                    const DetectorOptions& options) {
  const Result* output = with_rank(outputs, 3);
  if (output == nullptr)
    fail("no output has the shape of a detector's, such as [1,4+classes,boxes]");
  const Tensor prototypes =
      has_instances(outputs) ? with_rank(outputs, 4)->value.astype(DType::float32) : Tensor();
  const Table table = find_table(*output, prototypes ? prototypes.shape()[1] : 0, options);

  std::vector<Box> candidates;
  std::vector<Int> rows;
  double extent = 0;
  for (Int row = 0; row < table.rows(); ++row) {
    const Box box = read_box(table, row);
    extent = std::max({extent, box.corners[2], box.corners[3]});
    if (box.score <= options.confidence) continue;
    candidates.push_back(box);
    rows.push_back(row);
  }
  if (!candidates.empty() && extent < 2 && frame.input[0] > 8)
    fail(
        "output \"{}\" seems to give boxes as fractions of the picture, which is not a layout that "
        "Faltung knows",
        output->name);

  const std::vector<Int> kept =
      survivors(candidates, table.kind == Table::Kind::decided ? 1 : options.iou);
  std::vector<Box> boxes;
  boxes.reserve(kept.size());
  for (const Int i : kept) boxes.push_back(in_picture(candidates[i], frame));
  if (!prototypes) return {boxes};
  Tensor mask = Tensor::empty(DType::int32, {frame.height, frame.width});
  std::ranges::fill(mask.mutable_values<std::int32_t>(), kNoClass);
  for (std::size_t i = kept.size(); i-- > 0;)
    paint_instance(mask, boxes[i], instance_logits(table, rows[kept[i]], prototypes), frame);
  return {boxes, mask};
}

}  // namespace faltung::cli
