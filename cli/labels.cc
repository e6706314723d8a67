#include "labels.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <fstream>
#include <map>
#include <set>
#include <span>
#include <string_view>
#include <system_error>

#include "command.h"
#include "json.h"

namespace faltung::cli {
namespace {

constexpr std::string_view kSpace = " \t", kMarks = ":,;=|", kDigits = "0123456789";

/// std::getline, for lines that end in LF or CR.
bool read_line(std::istream& file, std::string& line) {
  line.clear();
  for (char c = 0; file.get(c); line += c) {
    if (c == '\n' || c == '\r') return true;
  }
  return !line.empty();
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

/// Nothing unless the text is a small whole number.
std::optional<Int> index_in(std::string_view text) {
  if (text.empty() || text.size() > 9 || text.find_first_not_of(kDigits) != text.npos) return {};
  return std::stoi(std::string(text));
}

/// A line such as "1: cat", "1 cat" or "cat,1".
struct Numbered {
  Int index;
  std::string name;
  /// Whether more than spaces parts the two, which in a name such as "20 km/h" nothing does.
  bool has_mark;
};

std::optional<Numbered> numbered(std::string line, bool index_first) {
  // A spreadsheet may put quotes around every field.
  if (line.size() > 2 && line.front() == '"' && line.back() == '"') std::erase(line, '"');
  const std::size_t edge =
      index_first ? line.find_first_not_of(kDigits) : line.find_last_not_of(kDigits);
  if (edge == line.npos) return {};
  const std::optional<Int> index =
      index_in(index_first ? line.substr(0, edge) : line.substr(edge + 1));
  const std::string rest = index_first ? line.substr(edge) : line.substr(0, edge + 1);
  std::string_view name = trimmed(rest);
  if (!index || name.empty()) return {};
  bool has_mark = line[edge] == '\t';
  if (kMarks.find(index_first ? name.front() : name.back()) != kMarks.npos ||
      (index_first &&
       (name.starts_with(". ") || name.starts_with(") ") || name.starts_with("- ")))) {
    name = trimmed(name.substr(index_first ? 1 : 0, name.size() - 1));
    has_mark = true;
  }
  if (name.empty() || name.size() == rest.size()) return {};
  if (name.size() > 2 && name.front() == name.back() && (name[0] == '"' || name[0] == '\''))
    name = name.substr(1, name.size() - 2);
  return Numbered{*index, std::string(name), has_mark};
}

/// The names in the order of their indices. Nothing if the numbers are a part of the names.
std::optional<std::vector<std::string>> by_index(std::span<const std::string> lines,
                                                 bool index_first, const std::string& path) {
  std::vector<Numbered> rows;
  for (const std::string& line : lines) {
    const std::optional<Numbered> row = numbered(line, index_first);
    if (row) rows.push_back(*row);
    // The first line may be a table's heading.
    if (!row && &line != lines.data()) return {};
  }
  const bool has_marks = std::ranges::all_of(rows, &Numbered::has_mark);
  std::set<std::string> distinct;
  for (const Numbered& row : rows) distinct.insert(row.name);
  // "1 star", "2 stars" and "3 stars" are told apart by their numbers.
  if (rows.size() < 2 || (!has_marks && 3 * distinct.size() <= 2 * rows.size())) return {};
  // Ratios and times, such as "4:3", are names.
  const bool are_numbers = std::ranges::all_of(
      distinct, [](const std::string& name) { return kDigits.find(name[0]) != kDigits.npos; });
  const bool is_sorted = std::ranges::is_sorted(rows, {}, &Numbered::index);
  if (rows.size() < lines.size() && !has_marks) return {};

  std::ranges::stable_sort(rows, {}, &Numbered::index);
  const Int first = std::min<Int>(rows[0].index, 1);
  std::vector<std::string> names;
  for (const Numbered& row : rows) {
    const Int expected = first + std::ssize(names);
    if (row.index == expected) {
      names.push_back(row.name);
      continue;
    }
    if (!has_marks || are_numbers) return {};
    fail("{}: its lines have indices, but {} is {}; give each class one line", path,
         std::min(row.index, expected), row.index < expected ? "there twice" : "missing");
  }
  if (has_marks || (first == 0 && (index_first || !is_sorted))) return names;
  if (is_sorted) return {};
  fail("{}: its numbers may be indices from 1, or parts of the names; write indices as \"0: {}\"",
       path, names[0]);
}

/// Takes what follows a backslash off `rest`, and gives the character that it stands for.
std::string take_escape(std::string_view& rest) {
  const char kind = rest[0];
  rest.remove_prefix(1);
  if (kind != 'x' && kind != 'u' && kind != 'U') return {kind == 'n' || kind == 't' ? ' ' : kind};
  const std::string_view digits = rest.substr(0, kind == 'x' ? 2 : kind == 'u' ? 4 : 8);
  rest.remove_prefix(digits.size());
  std::int32_t code = -1;
  std::from_chars(digits.data(), digits.data() + digits.size(), code, 16);
  if (!utf8proc_codepoint_valid(code)) return "?";
  std::array<utf8proc_uint8_t, 5> bytes{};
  utf8proc_encode_char(code, bytes.data());
  return reinterpret_cast<const char*>(bytes.data());
}

/// The strings and numbers in a dict or a list, as Python prints them.
std::vector<std::string> python_items(std::string_view rest) {
  std::vector<std::string> items;
  for (std::size_t at = 0; (at = rest.find_first_of("'\"0123456789")) != rest.npos;) {
    rest.remove_prefix(at);
    const char quote = rest[0];
    if (quote != '\'' && quote != '"') {
      rest.remove_prefix(
          items.emplace_back(rest.substr(0, rest.find_first_not_of("0123456789"))).size());
      continue;
    }
    std::string& item = items.emplace_back();
    for (rest.remove_prefix(1); !rest.empty();) {
      const char next = rest[0];
      rest.remove_prefix(1);
      if (next == quote) break;
      item += next == '\\' && !rest.empty() ? take_escape(rest) : std::string{next};
    }
  }
  return items;
}

/// Whether the text is a whole dict or list, and not lines such as "[unknown]".
bool is_collection(std::string_view text) {
  const std::string_view inside = trimmed(text.substr(1));
  return (text.starts_with('{') && text.ends_with('}') && text.find(':') != text.npos) ||
         (text.starts_with('[') && text.ends_with(']') && (inside[0] == '"' || inside[0] == '\''));
}

}  // namespace

std::vector<std::string> python_labels(const std::string& text) {
  std::vector<std::string> items = python_items(text);
  if (text.starts_with('[')) return items;
  if (!text.starts_with('{') || items.size() % 2 == 1) return {};
  for (const std::size_t side : {0, 1}) {
    std::map<std::string, std::string> names;
    for (std::size_t i = 0; i < items.size(); i += 2) names[items[i + side]] = items[i + 1 - side];
    std::vector<std::string> labels;
    while (names.contains(std::to_string(labels.size())))
      labels.push_back(names[std::to_string(labels.size())]);
    if (2 * labels.size() == items.size()) return labels;
  }
  return {};
}

std::vector<std::string> read_labels(const std::string& path) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  std::ifstream file(path);
  std::vector<std::string> labels;
  for (std::string line; read_line(file, line);) {
    if (!is_utf8(line) || line.find('\0') != std::string::npos) {
      fail("{}: label {} is not UTF-8 text; save the file as UTF-8", path, labels.size() + 1);
    }
    if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
    if (!trimmed(line).empty()) labels.emplace_back(trimmed(line));
  }
  if (!file.eof()) fail("{}: cannot read it: {}", path, std::generic_category().message(errno));
  if (labels.empty()) fail("{}: the file holds no labels", path);

  std::string whole;
  for (const std::string& line : labels) whole += line;
  if (is_collection(whole)) {
    labels = python_labels(whole);
    if (labels.empty()) fail("{}: it must give one name for each index from 0 on", path);
    return labels;
  }
  for (const bool index_first : {true, false}) {
    if (auto names = by_index(labels, index_first, path)) return *std::move(names);
  }
  return labels;
}

}  // namespace faltung::cli
