#include "inputs.h"

#include <algorithm>

namespace faltung::cli {

std::string describe(const Input& input) {
  return fmt::format("input \"{}\" ({}{})", input.name, to_string(input.dtype),
                     input.shape ? to_string(*input.shape) : " of any shape");
}

std::string describe(const std::vector<Input>& inputs) {
  std::string list;
  for (const Input& input : inputs) list += (list.empty() ? "" : " and ") + describe(input);
  return "the model takes " + (list.empty() ? "no input" : list);
}

bool fits(const Extents& shape, const Input& input) {
  const auto agree = [](Int size, const Size& wanted) { return !wanted.known() || wanted == size; };
  return !input.shape || std::ranges::equal(shape, *input.shape, agree);
}

std::optional<Assignment> parse_assignment(const std::string& word,
                                           const std::vector<Input>& inputs) {
  std::optional<Assignment> longest;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::string& name = inputs[i].name;
    if (!word.starts_with(name + "=")) continue;
    if (!longest || name.size() > inputs[longest->input].name.size()) {
      longest = {i, word.substr(name.size() + 1)};
    }
  }
  return longest;
}

}  // namespace faltung::cli
