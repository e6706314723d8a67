#include "metadata.h"

#include <utf8proc.h>

#include <array>
#include <charconv>
#include <iomanip>
#include <sstream>

#include "command.h"

namespace faltung::cli {
namespace {

constexpr const char* kLabels = "faltung.labels";
constexpr const char* kPreprocess = "faltung.preprocess";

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

/// From "{0: 'heron', 1: 'egret'}", in any order, or from a list. Nothing if it is neither, since
/// another maker may mean something else by the key.
std::vector<std::string> python_labels(const std::string& text) {
  std::vector<std::string> items = python_items(text);
  if (text.starts_with('[')) return items;
  std::map<std::string, std::string> names;
  for (std::size_t i = 0; text.starts_with('{') && i + 1 < items.size(); i += 2)
    names[items[i]] = items[i + 1];
  std::vector<std::string> labels;
  while (names.contains(std::to_string(labels.size())))
    labels.push_back(names[std::to_string(labels.size())]);
  return labels.size() == names.size() ? labels : std::vector<std::string>();
}

}  // namespace

std::map<std::string, std::string> classifier_metadata(const Model& model,
                                                       const std::vector<std::string>& labels) {
  std::string lines;
  for (const std::string& label : labels) lines += label + "\n";
  std::map<std::string, std::string> metadata = {{kLabels, lines}, {kPreprocess, "imagenet"}};
  if (!model.metadata().contains("names")) return metadata;
  // Ultralytics would otherwise go on showing the old ones.
  std::ostringstream names;
  for (std::size_t i = 0; i < labels.size(); ++i)
    names << (i == 0 ? "{" : ", ") << i << ": " << std::quoted(labels[i]);
  metadata["names"] = names.str() + "}";
  return metadata;
}

std::vector<std::string> stored_labels(const Model& model) {
  if (!model.metadata().contains(kLabels)) return python_labels(stored_text(model, {"names"}));
  std::istringstream lines(model.metadata().at(kLabels));
  std::vector<std::string> labels;
  for (std::string line; std::getline(lines, line);) labels.push_back(line);
  return labels;
}

std::string stored_text(const Model& model, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (model.metadata().contains(key)) return model.metadata().at(key);
  }
  return "";
}

}  // namespace faltung::cli
