#include "run/answer.h"

#include <algorithm>

namespace faltung::cli {
namespace {

/// A cell that a spreadsheet shows as this text, and does not take for a formula.
std::string text_cell(std::string text) {
  if (text.find_first_of("=+-@\t\r") == 0) text.insert(0, "'");
  if (text.find_first_of("\",;\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

std::string csv_line(const std::vector<std::string>& cells) {
  std::string line;
  for (const std::string& cell : cells) line += cell + (&cell == &cells.back() ? "\r\n" : ",");
  return line;
}

}  // namespace

std::string label_of(Int index, const Labels& labels) {
  return index >= 0 && index < std::ssize(labels) ? labels[index] : std::to_string(index);
}

void print(const Answer& answer, const Labels& labels) {
  const auto& [boxes, mask] = answer.findings;
  for (const Result& output : answer.outputs) {
    if ((!boxes && !mask) || !output.file.empty()) print(output);
  }
  if (boxes) {
    fmt::print("boxes: {}\n", boxes->size());
    if (!boxes->empty())
      fmt::print("  {:>6} {:>6} {:>8} {:>8} {:>8} {:>8}  label\n", "class", "score", "left", "top",
                 "right", "bottom");
    for (const auto& [index, score, at] : *boxes)
      fmt::print("  {:6} {:6.3f} {:8.1f} {:8.1f} {:8.1f} {:8.1f}  {}\n", index, score, at[0], at[1],
                 at[2], at[3], label_of(index, labels));
  }
  if (mask) {
    fmt::print("mask: {}{}\n  {:>6} {:>10} {:>7}  label\n", to_string(mask),
               answer.mask_file.empty() ? "" : ", saved as " + answer.mask_file, "class", "pixels",
               "share");
    for (const auto& [index, pixels] : pixels_by_class(mask))
      fmt::print("  {:6} {:10} {:6.1f}%  {}\n", index, pixels, 100.0 * pixels / mask.size(),
                 label_of(index, labels));
  }
  if (!answer.drawing.empty()) fmt::print("drawn in {}\n", answer.drawing);
}

Json to_json(const Answer& answer, const Labels& labels) {
  if (!answer.error.empty())
    return Json::object({{"files", answer.files}, {"error", answer.error}});
  std::vector<Json> outputs;
  outputs.reserve(answer.outputs.size());
  for (const Result& output : answer.outputs) outputs.push_back(to_json(output));
  Json::Fields fields = {{"files", answer.files}, {"outputs", outputs}};
  const auto& [boxes, mask] = answer.findings;
  if (boxes) {
    std::vector<Json> list;
    for (const auto& [index, score, corners] : *boxes)
      list.push_back(Json::object({{"class", index},
                                   {"label", label_of(index, labels)},
                                   {"score", score},
                                   {"box", std::vector(corners.begin(), corners.end())}}));
    fields.emplace_back("boxes", list);
  }
  if (mask) {
    std::vector<Json> list;
    for (const auto& [index, pixels] : pixels_by_class(mask))
      list.push_back(
          Json::object({{"class", index}, {"label", label_of(index, labels)}, {"pixels", pixels}}));
    Json::Fields about = {{"shape", mask.shape()}, {"classes", list}};
    if (!answer.mask_file.empty()) about.emplace_back("file", answer.mask_file);
    fields.emplace_back("mask", Json::object(about));
  }
  if (!answer.drawing.empty()) fields.emplace_back("drawing", answer.drawing);
  return Json::object(fields);
}

Csv::Csv(const std::string& task, Int ranks) : columns_{"file", "class", "label"}, ranks_(ranks) {
  if (task == "classify") columns_.insert(columns_.end(), {"score", "softmax"});
  if (task == "detect")
    columns_.insert(columns_.end(), {"score", "left", "top", "right", "bottom"});
  if (task == "segment") columns_.emplace_back("pixels");
  columns_.emplace_back("error");
  text_ = csv_line(columns_);
}

std::vector<Csv::Row> Csv::rows_of(const Answer& answer, const Labels& labels) const {
  std::vector<Row> rows;
  const auto add = [&](Int index) -> Row& {
    return rows.emplace_back(
        Row{{"class", std::to_string(index)}, {"label", text_cell(label_of(index, labels))}});
  };
  const auto number = [](double value) { return fmt::format("{:.6g}", value); };
  if (answer.findings.mask && std::ranges::count(columns_, "pixels") != 0) {
    for (const auto& [index, pixels] : pixels_by_class(answer.findings.mask))
      add(index)["pixels"] = std::to_string(pixels);
    return rows;
  }
  for (const auto& [index, score, at] : answer.findings.boxes.value_or(std::vector<Box>()))
    add(index).insert({{"score", number(score)},
                       {"left", number(at[0])},
                       {"top", number(at[1])},
                       {"right", number(at[2])},
                       {"bottom", number(at[3])}});
  for (const Result& output : answer.outputs) {
    for (const Ranking& ranking : output.top) {
      for (const Class& each : std::span(ranking).first(std::min(ranks_, std::ssize(ranking))))
        add(each.index)
            .insert({{"score", number(each.score)},
                     {"softmax", each.softmax ? number(*each.softmax) : ""}});
    }
  }
  return rows;
}

void Csv::add(const Answer& answer, const Labels& labels) {
  std::vector<Row> rows = rows_of(answer, labels);
  if (rows.empty()) rows.push_back({{"error", text_cell(answer.error)}});
  for (Row& row : rows) {
    row["file"] = answer.files.empty() ? "" : text_cell(answer.files[0]);
    std::vector<std::string> cells;
    cells.reserve(columns_.size());
    for (const std::string& column : columns_) cells.push_back(row[column]);
    text_ += csv_line(cells);
  }
}

}  // namespace faltung::cli
