#include "train/names.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "graph/check.h"

namespace faltung::train {
namespace {

/// `name` with the digits of each "kind#digits" replaced by `replace(kind, digits)`.
template <class Replace>
std::string map_numbers(const std::string& name, const Replace& replace) {
  std::string result;
  std::size_t done = 0;
  for (std::size_t mark = name.find('#'); mark != name.npos; mark = name.find('#', mark + 1)) {
    const std::size_t start = name.rfind('.', mark) + 1;  // 0 if there is no dot
    const std::size_t end = std::min(name.find_first_not_of("0123456789", mark + 1), name.size());
    if (end == mark + 1) continue;
    result += name.substr(done, mark + 1 - done);
    result += replace(name.substr(start, mark - start), name.substr(mark + 1, end - mark - 1));
    done = end;
  }
  return result + name.substr(done);
}

}  // namespace

std::string numbered_name(const std::string& kind) {
  static std::mutex mutex;
  static std::map<std::string, std::int64_t> counts;
  const std::scoped_lock lock(mutex);
  return text("{}#{}", kind, ++counts[kind]);
}

nn::NamedParameters with_distinct_names(const std::vector<Parameter>& parameters) {
  // With their lengths first, strings of digits sort as numbers do.
  std::map<std::string, std::set<std::pair<std::size_t, std::string>>> numbers;
  for (const Parameter& x : parameters) {
    if (x.name().empty()) fail("a parameter of {} has no name; give it one", to_string(x));
    map_numbers(x.name(), [&](const std::string& kind, const std::string& digits) {
      numbers[kind].emplace(digits.size(), digits);
      return digits;
    });
  }
  const auto rank = [&](const std::string& kind, const std::string& digits) {
    const auto& all = numbers.at(kind);
    return std::to_string(1 + std::distance(all.begin(), all.find({digits.size(), digits})));
  };

  nn::NamedParameters result;
  std::map<std::string, Parameter> owners;
  std::string clash;
  for (const Parameter& x : parameters) {
    const auto [entry, first] = owners.emplace(map_numbers(x.name(), rank), x);
    if (first) result.emplace_back(*entry);
    // The shortest is the cause: an optimiser's names clash only because their parameters' do.
    if (!entry->second.is(x) && (clash.empty() || x.name().size() < clash.size())) clash = x.name();
  }
  if (!clash.empty()) {
    fail("two parameters are called \"{}\"; give each parameter, layer or Random its own name",
         clash);
  }
  return result;
}

}  // namespace faltung::train
