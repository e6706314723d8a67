// All that one call of `faltung run` gave, and the forms in which it is shown.
#pragma once

#include <map>

#include "input_files.h"
#include "run/findings.h"

namespace faltung::cli {

using Labels = std::vector<std::string>;

struct Answer {
  CallFiles files;
  std::vector<Result> outputs{};
  Findings findings{};
  std::string mask_file{}, drawing{};  ///< where they were saved, if they were
  std::string error{};                 ///< empty unless the call failed
};

/// The class's name, or its number if it has none.
std::string label_of(Int index, const Labels& labels);

void print(const Answer& answer, const Labels& labels);
Json to_json(const Answer& answer, const Labels& labels);

/// A table with a row for each class, box or class of a mask, and at least one for each file.
class Csv {
 public:
  /// `task` is "classify", "detect" or "segment". `ranks` is the most rows of a classifier's
  /// answer.
  Csv(const std::string& task, Int ranks);
  void add(const Answer& answer, const Labels& labels);
  const std::string& text() const { return text_; }

 private:
  using Row = std::map<std::string, std::string>;
  std::vector<Row> rows_of(const Answer& answer, const Labels& labels) const;

  std::vector<std::string> columns_;
  Int ranks_;
  std::string text_;
};

/// The picture, in colour, with the answer's mask, boxes or best classes on it.
Tensor draw(const Tensor& planes, const Answer& answer, const Labels& labels);

}  // namespace faltung::cli
